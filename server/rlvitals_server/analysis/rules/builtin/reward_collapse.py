import math
from typing import Any

from rlvitals.protocol import events, signals
from rlvitals_server.analysis.restarts import boundary, changes
from rlvitals_server.analysis.rules import advice, first_round, need, rewards
from rlvitals_server.analysis.rules.base import Manual, Rule
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

# Whatever spoils the learning shows in the reward in the end.
ANY_FAULT = tuple(family for family in Family if family.value < Family.OUTCOME.value)
# A fall is dated to a group of episodes: to within this share of the steps, or two rollouts.
NEAR_SHARE = 0.05


class RewardCollapse(Rule):
    """Most of a lasting gain in reward is lost, and stays lost."""

    name = "reward_collapse"
    manual = Manual(
        "gradual",
        fires_when="The run has [`fallen`](alerts.md#whether-a-run-is-learning). It says from "
        "what, to what and since when",
        remedy="Roll back",
    )
    causes = (Cause(name, Family.OUTCOME, follows=ANY_FAULT),)
    follows_progress = True
    hears = (events.State,)
    consults = (signals.GRAD_NORM, signals.EPISODE_LENGTH, *advice.RATES)
    needs = (need.reward_curve,)

    def judge(self, window: Window) -> None:
        self._note_restart(window)
        for standing in window.standings[1:]:
            if not standing.fallen:
                self.resolve(standing.step)
            elif not self.open:
                self._report(standing, window)

    def _note_restart(self, window: Window) -> None:
        last, attempt = window.previous, window.attempt
        for told in (event.data for event in window.heard(events.State)):
            if last is None or told.at == "latest":
                continue
            if not boundary.undisturbed(last.ending, last.state, attempt.start_state):
                self.state["restart"] = attempt.first_step
            old, new = last.state.exploration_rate, told.state.exploration_rate
            if old is not None and new is not None and changes.explores_more(old, new):
                self.state["explores"] = attempt.first_step, old, new

    def _report(self, standing: Standing, window: Window) -> None:
        first, best, recent = (
            number(level or 0) for level in (standing.first, standing.best, standing.recent)
        )
        story = (
            f"It began at {first} and had reached {best} by step {standing.best_step:,}. "
            "Most of that gain"
        )
        top, low = standing.best or 0, standing.recent or 0
        if top - (standing.first or 0) < (top - low) / 4:  # as a model that came trained
            story = f"It began at {first} and was {best} at step {standing.best_step:,}. That level"
        self.fire(
            standing.step,
            "warning",
            title=f"The {standing.measure} has fallen from {best} to {recent}",
            summary=f"{story} has been lost since step {standing.fallen_since:,}, and it is now "
            f"{recent}.",
            advice=_advice(standing, window, self.state),
            since=standing.fallen_since,
            series=rewards.series_to_show(standing.measure, window),
            details={"best": standing.best, "best_step": standing.best_step},
        )


def _advice(standing: Standing, window: Window, state: dict[str, Any]) -> str:
    step, where = standing.step, f"a checkpoint from about step {standing.best_step:,}"
    back = f"Go back to {where}"
    updated, since = window.step_before(signals.GRAD_NORM, step), standing.fallen_since or 0
    if window.attempt.facts.is_own_loop and updated and updated - since < (step - since) / 4:
        return (
            f"No update has come since step {updated:,}. If the script has gone on to a baseline "
            "or a test, the training is not at fault: play those in a function such as "
            f"`evaluate`. {back} only if it has not."
        )
    near = max(NEAR_SHARE * since, 2 * window.attempt.rollout_steps())
    # The curve of many envs pauses after a restart, for up to two episodes of each.
    longest = window.peak_before(signals.EPISODE_LENGTH, step) or 0
    near += 2 * first_round.many_envs(window) * longest
    at, old, new = state.get("explores", (-math.inf, 0, 0))
    if abs(since - at) <= near:
        back = (
            f"Epsilon went from {number(old)} back up to {number(new)} after step {at:,}, so first "
            f"evaluate without exploration. If that is low too, go back to {where}"
        )
    updates = f"the updates are the likely cause. {advice.lower_rate(window, step)}"
    if abs(since - (at := state.get("restart", -math.inf))) <= near:
        return (
            f"{back}. The fall began near the restart after step {at:,}, so check what changed "
            f"there, such as the env or its wrappers. If nothing did, {updates}"
        )
    return (
        f"{back}, and check whether the env changed after it, as a curriculum or an opponent "
        f"does. If it did not, {updates}"
    )
