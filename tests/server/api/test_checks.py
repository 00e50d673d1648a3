import numpy as np
import pytest

from rlvitals.protocol import signals as s
from rlvitals.protocol.events import BY_CALLBACK
from rlvitals_server.analysis.rules.builtin import all_rules
from rlvitals_server.analysis.rules.checks import headline
from rlvitals_server.analysis.rules.learning import Standing
from support.trainers import FakeTrainer

STEPS = np.arange(20, 120_001, 20)
NOISE = np.random.default_rng(0).normal(0, 1, len(STEPS))
RISE = np.interp(STEPS, [5000, 30_000], [9, 120])


@pytest.fixture
def api(make_api):
    return make_api()


def states(api):
    return {check["rule"]: check["state"] for check in api.items("run", "checks")}


@pytest.mark.parametrize(
    ("rewards", "learning", "opening", "health"),
    [
        (RISE, "improving", "Improving: 9", "ok"),
        (np.where(STEPS < 70_000, RISE, 9), "fallen", "Fallen: 120 → ", "warning"),
        (RISE * 0 + 9, "flat", "Not improving: ", "info"),
        (RISE[:30], "too_early", "Too short to tell", "ok"),
        (np.linspace(120, 9, 20), "too_early", "Too short to tell whether it learns: 1", "ok"),
        (RISE[:2], "too_early", "Too short to tell", "ok"),
    ],
)
def test_a_run_leads_with_whether_it_learns(api, rewards, learning, opening, health):
    trainer, count = FakeTrainer(api), len(rewards)
    trainer.send(STEPS[:count], {s.EPISODE_RETURN: rewards + NOISE[:count] / 10})
    trainer.end()
    run, found = api.run("run"), list(states(api).values())
    assert (run["learning"], run["health"]) == (learning, health)
    assert run["headline"].startswith(opening)
    unable = found.count("no_signal") + found.count("waiting")
    assert run["headline"].endswith(f"passed; {unable} could not run")
    assert ("failed" in run["headline"]) == (learning in ("fallen", "flat")) == ("failed" in found)
    report = api.http.get(f"/api/v1/runs/{run['id']}/report").text
    assert report.index(run["headline"]) < report.index("Diagnosis") < report.index("Not checked")


@pytest.mark.parametrize(
    ("before", "ending", "opening"),
    [
        ("crashed", {"status": "finished"}, "Fallen: 120"),
        ("stopped", {"status": "stopped", "reason": BY_CALLBACK}, "Fallen: 120"),
        ("crashed", {"status": "stopped", "reason": "SIGTERM"}, "Ended in a dip: 120"),
        ("finished", {"status": "finished"}, "Ended in a dip: 120"),  # one call of a loop
    ],
)
def test_a_late_ruin_never_ends_as_improving(api, before, ending, opening):
    rewards = np.where(0.92 * STEPS[-1] > STEPS, RISE, 9) + NOISE / 10
    told = [("config", None, {"facts": {"trains_in_parts": True}})]
    for part, end in ((slice(100), {"status": before}), (slice(100, None), ending)):
        trainer = FakeTrainer(api, start_counter=int(STEPS[part][0]) - 1, group="all")
        trainer.send(STEPS[part], {s.EPISODE_RETURN: rewards[part]}, told)
        trainer.send(events=[("end", None, end)])
    run, (group,) = api.run("run"), api.get("groups")["items"]
    assert run["headline"].startswith(opening)
    assert run["dipping"] == (run["learning"] == "improving") == ("in a dip" in group["summary"])


@pytest.mark.parametrize(
    ("series", "value", "episodes", "opening"),
    [
        (s.NONFINITE_WEIGHTS, 3, None, "Weights not finite, reward 9"),
        (s.NONFINITE_WEIGHTS, 3, 30, "Weights not finite. "),
        (s.POLICY_CHANGE, 0, None, "Weights frozen, reward 9"),
        (s.NONFINITE_OBS, 1, None, "Improving: 9"),
    ],
)
def test_weights_that_cannot_learn_are_not_called_improving(api, series, value, episodes, opening):
    """As when a reward rises only because exploration decays."""
    trainer, steps = FakeTrainer(api), STEPS[:episodes]

    def columns(count, value):
        shares = dict.fromkeys((s.POLICY_TRAINABLE, s.POLICY_OPTIMISED), np.ones(count))
        return {series: np.full(count, value), **shares}

    rewards = (RISE + NOISE / 10)[:episodes]
    told = [("config", 0, {"facts": {"measures_policy_change": True}})]
    trainer.send(steps, {s.EPISODE_RETURN: rewards, **columns(len(steps), value)}, told)
    assert api.run("run")["headline"].startswith(opening)
    trainer.send(steps[-1] + STEPS[:9], columns(9, 0 if value else 0.1))
    assert not api.run("run")["headline"].startswith("Weights")


def test_a_log_with_nothing_to_check_passes_next_to_nothing(api):
    FakeTrainer(api).send([1], {"x": [1]}, [("config", 0, {"imported": {"format": "CSV"}})])
    found = states(api)
    assert list(found) == [rule.name for rule in all_rules()]
    assert [rule for rule, state in found.items() if state == "passed"] == ["nonfinite_metric"]
    assert api.run("run")["learning"] == "unknown"
    assert api.run("run")["headline"].startswith("No reward to judge. 1 check passed; ")
    assert all(check["reason"] for check in api.items("run", "checks"))


def test_each_state_and_its_reason(api, home):
    traits = {"lineage": ["OnPolicyAlgorithm"], "action_branches": [2]}
    columns = {s.GRAD_NORM: [1, 1], s.NONFINITE_OBS: [0, 0], s.NONFINITE_REWARD: [0, 1]}
    trainer = FakeTrainer(api, source="sb3")
    trainer.send([1, 2], columns, [("config", 0, {"traits": traits})])
    trainer.end("stopped")
    home.mkdir()
    (home / "rules.toml").write_text(
        f'[rules.lost]\nenabled = false\n[[thresholds]]\nname = "new"\n'
        f'series = "{s.GRAD_NORM}"\nabove = 0'
    )
    found = {c["rule"]: f"{c['state']}: {c['reason']}" for c in api.items("run", "checks")}
    for rule, opening in {
        "nonfinite_observation": "passed: ",
        "nonfinite_reward": "failed: The env returned a non-finite reward, at step 2.",
        "gradient_explosion": "waiting: It needs 8 points of vitals/grad_norm, and has 2.",
        "nonfinite_weights": "no_signal: It needs vitals/nonfinite_weights",
        "std_explosion": "not_applicable: The actions are discrete.",
        "lost": "not_applicable: It is turned off",
        "new": "waiting: This rule is newer",
    }.items():
        assert found[rule].startswith(opening)


def test_a_rise_that_may_be_noise_is_not_denied():
    standing = Standing(1, "flat", "reward", first=112, best=386, recent=386)
    assert headline(standing, {}, False).startswith("No sure gain: 112 → 386")


def test_a_check_does_not_deny_the_fault_that_an_exception_shows(api):
    message = "probability tensor contains either `inf`, `nan` or element < 0"
    crash = {"type": "RuntimeError", "message": message, "traceback": f"RuntimeError: {message}"}
    trainer = FakeTrainer(api, source="sb3")
    trainer.send([1, 2], {s.NONFINITE_LOGITS: [0, 0]}, [("exception", 2, crash)])
    (check,) = [each for each in api.items("run", "checks") if each["rule"] == "nonfinite_logits"]
    assert check["state"] == "failed"
    assert "stopped being finite, at step 2." in check["reason"]
