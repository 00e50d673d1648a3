from statistics import median
from typing import Any

from pydantic import Field

from rlvitals.protocol import signals
from rlvitals_server.analysis.rules import need, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import Cause
from rlvitals_server.analysis.rules.curve import Curve, extend
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number, sentences

# A few episodes are noisy, so it takes this many evaluations in a row to open or to close.
IN_A_ROW = 3
# A policy that acts without noise is often the worse one early on. So the gap must last this share
# of the planned training, or else of the run so far.
OF_PLANNED, OF_SO_FAR = 0.3, 0.5
# And this much longer while the training has not gained, since it may be a slow starter.
FLAT_PATIENCE = 1.5


class GapSettings(RuleSettings):
    share: float = Field(
        0.7, gt=0, description="The share of training's gain by which evaluation must fall short"
    )


class EvaluationGap(Rule):
    """Evaluation stays far below the reward in training."""

    name = "evaluation_gap"
    manual = Manual(
        "gradual",
        fires_when="Three evaluations or more in a row, over 30% of the training or else half of "
        "the run so far, fall short of the training reward by `share` of its gain. Half as long "
        "again if training has not gained. Costs are compared for a like length. `info` if "
        "evaluation gains too",
        remedy="The same wrappers and statistics; sampled actions",
    )
    causes = (Cause(name),)
    Settings = GapSettings
    reads = (signals.EVAL_REWARD_MEAN,)
    consults = (signals.EVAL_LENGTH_MEAN, signals.EPISODE_LENGTH, signals.LENGTH_MEAN)
    needs = (
        need.points(signals.EVAL_REWARD_MEAN, fewest=IN_A_ROW),
        need.points(signals.EPISODE_RETURN, signals.REWARD_MEAN),
        need.reward_curve,
        need.blind_unless(
            lambda run: not run.attempt.facts.evaluates_normalised_rewards,
            "Its evaluations add up normalised rewards.",
        ),
    )

    def judge(self, window: Window) -> None:
        if window.attempt.facts.evaluates_normalised_rewards:
            return
        state = self.state
        for step, reward, _ in stretches.groups(state, window.points(self.reads[0]), window):
            extend(state.setdefault("evaluations", []), step, reward, 0.0)
            training = window.standing(step)
            if training.measure != "reward" or training.learning in ("too_early", "fallen"):
                continue
            shortfall = _shortfall(training, _for_a_like_length(reward, step, window))
            if shortfall >= self.settings.share:
                state["close"] = 0
                gap = state.setdefault("gap", {"since": step, "count": 0})
                gap["count"] += 1
                if gap["count"] >= IN_A_ROW and _has_lasted(gap["since"], step, training, window):
                    self._report(step, training, gap, window)
            elif shortfall < self.settings.share / 2:
                state.pop("gap", None)
                state["close"] = state.get("close", 0) + 1
                if state["close"] >= IN_A_ROW:
                    self.resolve(step)

    def _report(self, step: int, training: Standing, gap: dict[str, Any], window: Window) -> None:
        evaluations = Curve(self.state["evaluations"])
        # One that gains too may just count its rewards in another way.
        gains = evaluations.is_long_enough and evaluations.gained_from(4.0, 0.2) is not None
        severity: Severity = "info" if gains else "warning"
        if not self.is_news(severity):
            return
        typical = median(evaluations.means[-gap["count"] :])
        self.fire(
            step,
            severity,
            title="Evaluation is far below training",
            summary=f"Since step {gap['since']:,} evaluations have earned about {number(typical)}, "
            f"while the reward in training has gone from {number(training.first or 0)} to "
            f"{number(training.recent or 0)}.",
            advice=sentences(
                "Check that the evaluation's env has the same wrappers as the training's, and the "
                f"same {window.attempt.idioms.normaliser} statistics if there are any.",
                "Another time limit, or data that it was not trained on, makes a gap too.",
                "Then evaluate with sampled actions: a policy that always takes its likeliest "
                "action can get stuck.",
            ),
            since=gap["since"],
            series=signals.EVAL_REWARD_MEAN,
        )


def _for_a_like_length(reward: float, step: int, window: Window) -> float:
    """Costs add up, so an evaluation with a later time limit than the training's pays more."""
    length = window.before(signals.EVAL_LENGTH_MEAN, step)
    for series in (signals.LENGTH_MEAN, signals.EPISODE_LENGTH):
        if length and (limit := window.before(series, step)):
            is_reached = limit == window.peak_before(series, step)
            return reward * limit / length if is_reached and reward < 0 < length - limit else reward
    return reward


def _shortfall(training: Standing, evaluation: float) -> float:
    """As a share of training's gain or, with no gain, of the reward's size."""
    first, recent = training.first or 0.0, training.recent or 0.0
    scale = (training.best or 0.0) - first if training.improving else abs(recent)
    return (recent - evaluation) / max(scale, 4 * training.noise, 1e-12)


def _has_lasted(since: int, step: int, training: Standing, window: Window) -> bool:
    so_far, planned = OF_SO_FAR * step, OF_PLANNED * (window.attempt.planned_end or 0)
    return step - since >= (planned or so_far) * (1.0 if training.improving else FLAT_PATIENCE)
