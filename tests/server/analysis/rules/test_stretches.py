import numpy as np
import pytest

from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import stretches


@pytest.mark.parametrize("seed", range(40))
def test_the_short_way_cuts_where_the_loop_does(seed):
    random, span, short_ways = np.random.default_rng(seed), 128, 0
    gap, together = random.choice([1, 2, 3, 6, 50]), random.choice([1, 1, 4])
    gaps = np.tile([gap] + [0] * (together - 1), 20_000)
    gaps[random.integers(3000, len(gaps), 6)] += random.integers(1, 300, 6)
    points, begin = Points(gaps.cumsum(), np.zeros(len(gaps))), 0
    quick, slow = {}, {}
    while begin < points.size:
        part = points[begin : (begin := begin + int(random.integers(300, 1000)))]
        ends = stretches._even_ends(quick, part, span)
        short_ways += ends is not None
        ends = ends or stretches._ends(quick, part, lambda _: span)
        assert (ends, quick) == (stretches._ends(slow, part, lambda _: span), slow)
    assert short_ways
