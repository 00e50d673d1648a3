from pydantic import Field

from rlvitals.protocol import signals
from rlvitals.protocol.events import End
from rlvitals_server.analysis.rules import advice, first_round, need, rewards
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings
from rlvitals_server.analysis.rules.builtin.weight_leap import HIGH_RATE, LEAP
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import listed, number

NO_GRADIENT = 1e-6  # what rounding leaves of terms that cancel
_VALUES = (signals.VALUE_MAX, signals.VALUE_MIN)
_NO_EXPLANATION = (
    "Unless another alert explains it, the task may need more steps, more exploration or a denser "
    "reward, or the policy may already be at its best."
)


class LearningSettings(RuleSettings):
    steps: int = Field(
        1_000_000,
        ge=1,
        description="Steps to wait for progress, or half the training if that is less",
    )


class NotLearning(Rule):
    """The reward fails to improve. Always `info`, since some tasks just take long."""

    name = "not_learning"
    manual = Manual(
        "gradual",
        fires_when="The run is `flat` after `steps`, or half the training, or at the end of one "
        "of unknown length. `info`, with what may explain it",
        remedy="Scale inputs, explore more",
    )
    Settings = LearningSettings
    follows_progress = True
    hears = (End,)
    consults = (
        signals.OBS_ABS_MAX,
        signals.REWARD_ABS_MAX,
        signals.EXPLAINED_VARIANCE,
        signals.HIDDEN_INACTIVE,
        signals.POLICY_CHANGE,
        signals.GRAD_NORM,
        signals.EPISODE_LENGTH,
        *_VALUES,
        *advice.RATES,
    )
    needs = (need.reward_curve,)
    fails_at = "info"

    def judge(self, window: Window) -> None:
        attempt = window.attempt
        start = self.state.setdefault("start", attempt.first_step)
        patience = self.settings.steps
        # In a loop of short `learn()` calls, the end of one says nothing of the training's length.
        if attempt.planned_end and attempt.first_step == start:
            patience = min(patience, (attempt.planned_end - start) // 2)
        for standing in window.standings[1:]:
            if standing.learning != "flat":
                self.resolve(standing.step)
            elif standing.step - start >= patience:
                self._report(standing, start, window)
        # A training of unknown length has had all its time when it ends.
        if not attempt.planned_end and window.has_finished:
            self._report(window.standings[-1], start, window)

    def _report(self, standing: Standing, start: int, window: Window) -> None:
        if standing.learning != "flat" or self.open:
            return
        outcome = "shows no sure gain" if standing.seems_higher else "has not improved"
        remark, found = "shows no gain beyond its noise", _explanations(window, standing)
        if standing.has_worsened:
            outcome, remark = "has got worse", "is more than its noise explains"
            found.append(
                "Updates that make a policy worse often have a loss with the wrong sign, shapes "
                "that broadcast, or too high a rate. But the env may have changed, and some tasks "
                "get worse before they improve."
            )
            if window.attempt.facts.is_own_loop:
                found.append("If an expert played first, its episodes are taken for the start.")
        if window.attempt.came_trained and window.attempt.first_step == start:
            found.append(
                "The model came trained, and may already be at its best. But compare with the "
                "reward that it was saved with: other wrappers, a new normaliser or a high rate "
                "can ruin it before its first episodes end."
            )
        longest = window.peak_before(signals.EPISODE_LENGTH, standing.step) or 0
        if first_round.many_envs(window) and longest >= first_round.LONG_ROUND:
            found = found or [_NO_EXPLANATION]
            found.append(
                "What it learnt before its first whole episodes ended is not on the curve."
            )
        self.fire(
            standing.step,
            "info",
            title=f"The {standing.measure} {outcome}",
            summary=f"It began at {number(standing.first or 0)} and is "
            f"{number(standing.recent or 0)} after {standing.step - start:,} steps, which "
            f"{remark}.",
            advice=" ".join(found) or _NO_EXPLANATION,
            since=start,
            series=rewards.series_to_show(standing.measure, window),
        )


def _explanations(window: Window, standing: Standing) -> list[str]:
    found, step = [], standing.step
    if unstepped := window.attempt.facts.unstepped_optimizers:
        found.append(f"Not every optimiser steps: look for the step() of {listed(unstepped)}.")
    found += filter(None, [advice.idle_target(window.attempt, step)])
    # The highest of several may be a multiplier's, unless the policy has shown it.
    has_leapt = (window.peak_before(signals.POLICY_CHANGE, step) or 0) >= LEAP
    rates = advice.RATES if has_leapt else advice.ONE_RATE
    if (rate := max(window.before(name, step) or 0 for name in rates)) >= HIGH_RATE:
        found.append(f"A learning rate is {rate:g}, where 0.001 or less is usual with Adam.")
    if (observation := window.peak_before(signals.OBS_ABS_MAX, step) or 0) > 100:
        found.append(f"Observations reach {number(observation)}: scale them to about 1.")
    reward = window.peak_before(signals.REWARD_ABS_MAX, step)
    if reward == 0:
        found.append("Every reward so far was 0, so there is nothing to learn from yet.")
    elif reward is not None and not 1e-3 <= reward <= 100:
        outlier = ", or clip this one if it is an outlier" * (reward > 1)
        found.append(f"Rewards reach a size of {number(reward)}: scale them to about 1{outlier}.")
    gradient = window.peak_before(signals.GRAD_NORM, step)  # 0 may be an idle multiplier's
    if reward and gradient and gradient < NO_GRADIENT * min(1, reward):
        found.append(
            f"The gradient's norm has never been above {number(gradient)}, so the loss hardly "
            "depends on the weights: look for shapes that broadcast, and for a softmax over the "
            "wrong axis."
        )
    value = max(window.peak_before(name, step) or 0 for name in _VALUES)
    paid = abs(standing.recent or 0) if standing.measure == "reward" else 0
    if (
        reward
        and value
        and value / 2 < reward < paid / 5
        and window.attempt.facts.has_replay_buffer
    ):
        found.append(
            f"No value estimate has been beyond {number(value)}, though episodes add up many "
            f"rewards of up to {number(reward)}. Unless they are scaled down, check that the "
            "target network is ever updated, and the target's discount and its mask."
        )
    explained = window.before(signals.EXPLAINED_VARIANCE, step)
    if explained is not None and explained < 0.05:
        found.append(
            f"Explained variance is {number(explained)}, so the critic predicts no better than a "
            "constant. Unless the reward is mostly chance, check that observations show what it "
            "depends on."
        )
    if (inactive := window.before(signals.HIDDEN_INACTIVE, step) or 0) > 0.7:
        found.append(
            f"{inactive:.0%} of the last hidden layer does not respond to the observation: check "
            "that observations vary and are of a size near 1, or lower the learning rate."
        )
    return found
