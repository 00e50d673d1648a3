"""The reward curve, as it was reported and as the episodes show it."""

import math
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from rlvitals.protocol import signals
from rlvitals.protocol.wire import Values
from rlvitals_server.analysis import summaries
from rlvitals_server.analysis.restarts import curve
from rlvitals_server.analysis.restarts.verdict import WINDOW
from rlvitals_server.api import common
from rlvitals_server.api.common import Id, Server, Step
from rlvitals_server.store import runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.rewards import Stretches, training_starts, window_size
from rlvitals_server.store.series.reading import LAST_STEP, SeriesReader
from rlvitals_server.store.tables import Run

router = APIRouter(tags=["restarts"])

MOST_POINTS = 8192
# Both curves are reduced from this many buckets, so their cost has a ceiling.
FINE_BUCKETS = 8192
# With fewer buckets, a long run's episodes are read from their summaries sooner.
LONG_RUN_EPISODES, LONG_RUN_BUCKETS = 250_000, 2048

Basis = Literal["training", "evaluation", "logged"]
_STAND_INS: dict[str, Basis] = {
    signals.EVAL_REWARD_MEAN: "evaluation",
    signals.LOGGED_REWARD: "logged",
}


class Segment(BaseModel):
    """The logged reward from one restart to the next. Arrays of equal length."""

    step: list[int]
    mean: list[float | None] = Field(description="Null where no value is finite")
    min: list[float | None] = Field(description="Differs from `mean` where points were merged")
    max: list[float | None]
    episodes: list[int | None] = Field(description="The fewest behind it; null if not known")
    refilling: list[bool] = Field(description="Whether that is less than a full window")


class Continuous(BaseModel):
    """The mean of the last 100 episodes or more, across restarts. Arrays of equal length."""

    step: list[int] = []
    mean: list[float] = []
    low: list[float] = Field(default=[], description="The 95% interval of that mean")
    high: list[float] = []
    episodes: list[int] = []


class Reward(BaseModel):
    basis: Basis = Field(
        description="What `reported` is: the training's mean, or for a run with no training reward "
        "the evaluations' mean, or else a logged reward that may be that of single steps"
    )
    window: int = Field(description="The episodes behind a reported point when its window is full")
    estimated: bool = Field(description="Whether `episodes` in `reported` are estimates")
    reported: list[Segment]
    continuous: Continuous = Field(description="Empty if single episodes were not recorded")


def _nullable(values: Values) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _reported(
    session: Session, run: Run, series: str, start: int, end: int, most: int, window: int
) -> list[Segment]:
    fine = SeriesReader(session, run.id, series).plot(FINE_BUCKETS, start, end)
    if not len(fine):
        return []
    counted, stretches = signals.EPISODE_WINDOW in run.latest, Stretches(session, run)
    name = signals.EPISODE_WINDOW if counted else signals.LENGTH_MEAN
    beside = SeriesReader(session, run.id, name).plot(FINE_BUCKETS, start, end)
    behind = curve.at_steps(fine["step"], beside["step"], beside["min"])
    index = stretches.index(fine["step"])
    if series in _STAND_INS:  # no window is behind these
        behind = np.full(len(fine), np.nan)
    elif counted:  # though perhaps not by each attempt
        counted_at = curve.at_steps(fine["step"], beside["step"], beside["step"].astype(float))
        behind[(counted_at <= stretches.starts[index]) & (index > 0)] = np.nan
    else:
        behind = stretches.estimate_episodes(fine["step"], behind, window)
    buckets, starts = curve.broken(fine, index, most)
    behind, index = np.fmin.reduceat(behind, starts), index[starts]
    means = np.where(buckets["count"] > buckets["nonfinite"], buckets["mean"], np.nan)
    cuts = [0, *(np.flatnonzero(np.diff(index)) + 1), len(index)]
    return [
        Segment(
            step=buckets["step"][low:high].tolist(),
            mean=_nullable(means[low:high]),
            min=_nullable(buckets["min"][low:high]),
            max=_nullable(buckets["max"][low:high]),
            episodes=[None if n is None else int(n) for n in _nullable(behind[low:high])],
            refilling=(behind[low:high] < window).tolist(),
        )
        for low, high in pairwise(cuts)
    ]


def _continuous(session: Session, run: Run, start: int, end: int, most: int) -> Continuous:
    if signals.EPISODE_RETURN not in run.latest:
        return Continuous()
    reader = SeriesReader(session, run.id, signals.EPISODE_RETURN)
    is_long = run.latest[signals.EPISODE_RETURN][2] > LONG_RUN_EPISODES
    firsts = [step + 1 for step in training_starts(session, run)[1:]]
    lead_in = reader.last(WINDOW, max((s for s in firsts if s <= start), default=0), start - 1)
    buckets = np.concatenate(
        [
            summaries.summarise(lead_in, np.arange(lead_in.size)),
            reader.plot(LONG_RUN_BUCKETS if is_long else FINE_BUCKETS, start, end),
        ]
    )
    band = curve.rolling_apart(buckets, firsts, start, most)
    return Continuous(
        step=band.steps.tolist(),
        mean=band.means.tolist(),
        low=(band.means - band.margins).tolist(),
        high=(band.means + band.margins).tolist(),
        episodes=band.episodes.tolist(),
    )


@router.get("/runs/{run_id}/reward")
def get_reward(
    run_id: Id,
    services: Server,
    start: Step = None,
    end: Step = None,
    max_points: Annotated[int, Query(ge=1, description="For each of the two curves")] = 1000,
) -> Reward:
    """Get the mean reward as reported, broken at restarts, and as computed across them."""
    start, end, most = start or 0, LAST_STEP if end is None else end, min(max_points, MOST_POINTS)
    with services.database.read() as session:
        run = common.find_run(session, run_id)
        attempt = runs.last_attempt(session, run)
        window = window_size(attempt.setup()) if attempt else WINDOW
        best = next((name for name in signals.REWARD_CURVES if name in run.latest), "")
        series = best if best in _STAND_INS else signals.REWARD_MEAN
        return Reward(
            basis=_STAND_INS.get(series, "training"),
            window=window,
            estimated=signals.EPISODE_WINDOW not in run.latest,
            reported=_reported(session, run, series, start, end, most, window),
            continuous=_continuous(session, run, start, end, most),
        )
