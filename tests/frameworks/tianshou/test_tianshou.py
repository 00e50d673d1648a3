"""Tianshou, which is a plain loop to us. Its evaluation envs give huge observations."""

import pytest

from rlvitals.protocol import signals


@pytest.mark.parametrize(
    ("arguments", "outputs"), [(["dqn"], []), (["ppo", "--workers"], [signals.STD_MAX])]
)
def test_it_is_measured_and_trains_to_the_same_weights(trainer, server, arguments, outputs):
    done = trainer.run("python", "train.py", *arguments, flags=["--name", "job"])

    assert done.stdout == trainer.alone("python", "train.py", *arguments).stdout
    run = server.run("job")
    assert (run["status"], run["step"], run["verdict"]) == ("finished", 2400, "")
    assert run["total_steps"] == 2400
    steps, sizes = server.points("job", signals.OBS_ABS_MAX)
    assert steps == [*range(4, 2401, 4)] and max(sizes) < 10
    lengths = server.points("job", signals.EPISODE_LENGTH)[1]
    assert 2200 < sum(lengths) <= 2400
    always = (signals.VALUE_MAX, signals.GRAD_NORM, signals.POLICY_CHANGE, "test/returns_stat/mean")
    for name in (*outputs, *always):
        assert server.points("job", name)[0]
