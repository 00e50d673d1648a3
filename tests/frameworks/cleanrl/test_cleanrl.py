"""Those of CleanRL's scripts that use Gymnasium."""

from rlvitals.protocol import signals
from support.cleanrl import check

WARM_UP = ("--learning-starts", 500)


def test_continuous_ppo(trainer, server):
    outputs = (signals.GRAD_NORM, signals.STD_MAX, signals.ACTION_SCALE, signals.FIRST_LOG_RATIO)
    check(trainer, server, "ppo_continuous_action", "Pendulum-v1", 4096, outputs)


def test_rpo_is_meant_to_update_another_policy_than_it_rolled_out(trainer, server):
    name = check(trainer, server, "rpo_continuous_action", "Pendulum-v1", 6144, [signals.STD_MAX])

    assert "RPO" in server.of(name, "checks")["notes"][0]


def test_dqn(trainer, server):
    check(trainer, server, "dqn", "CartPole-v1", 2000, [signals.VALUE_MAX], *WARM_UP)


def test_jax_gets_no_claim_about_its_weights(trainer, server):
    name = check(trainer, server, "dqn_jax", "CartPole-v1", 2000, ["losses/td_loss"], *WARM_UP)

    checks = server.of(name, "checks")
    states = {each["rule"]: each["state"] for each in checks["items"]}
    assert states["nonfinite_weights"] == "no_signal"
    assert states["nonfinite_observation"] == "passed"
    assert "weights" in checks["notes"][0]
