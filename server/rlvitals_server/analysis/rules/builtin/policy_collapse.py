from pydantic import Field

from rlvitals.protocol import signals
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import advice, need, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number, sentences

# Its reward is judged after this many groups of episodes.
FROZEN_GROUPS = 3
THAWED = 1.3
# The share of a fall that must be made up for it to have been the env's doing, as of a season.
MADE_UP = 0.75


class CollapseSettings(RuleSettings):
    entropy: float = Field(
        0.02, gt=0, lt=1, description="The share of the most possible entropy that counts as none"
    )
    kl: float = Field(0.001, gt=0, description="The KL divergence that counts as no change")


class PolicyCollapse(Rule):
    """The policy has frozen, and its reward is poor or has fallen from its best."""

    name = "policy_collapse"
    manual = Manual(
        "gradual",
        fires_when="Entropy is below `entropy` of its most, KL is below `kl`, and the run is no "
        "better than at the start or has lost half its gain. Critical, until entropy has been "
        "back for 30% more steps, or three quarters of the fall are made up",
        remedy="Roll back, raise the entropy bonus",
    )
    causes = (Cause(name, Family.DYNAMICS),)
    Settings = CollapseSettings
    reads = (signals.ENTROPY_SHARE, signals.NEGATIVE_ENTROPY)
    consults = (signals.APPROX_KL, signals.LOGGED_STD, *advice.RATES)
    needs = (need.DISCRETE_ACTIONS, need.ON_POLICY, need.points(*reads), need.reward_curve)

    def judge(self, window: Window) -> None:
        state = self.state
        series, points = window.preferred(state, signals.ENTROPY_SHARE, signals.NEGATIVE_ENTROPY)
        is_logged = series == signals.NEGATIVE_ENTROPY
        if is_logged:
            points = Points(points.steps, -points.values)
        for step, entropy, _ in stretches.means(state, points, window):
            if "most" not in state:
                state["pretrained"] = window.attempt.came_trained
            state["most"] = max(entropy, state.get("most", entropy))
            if is_logged:
                # A Gaussian's entropy passes through zero on its way down, and that means nothing.
                if entropy < -1e-6 or window.before(signals.LOGGED_STD, step) is not None:
                    state["gaussian"] = True
                entropy = entropy / state["most"] if state["most"] > 0 else 1.0
            if self.open and self._has_come_back(step, window):
                self.resolve(step)
                state["came_back"] = True  # so its next fall is `reward_collapse`'s alone
            if entropy <= self.settings.entropy and not state.get("gaussian"):
                state.setdefault("frozen", {"since": step, "groups": 0})
                state["frozen_until"] = step
                if not (self.open or state.get("came_back")):
                    self._judge_frozen(step, entropy, series, window)
            elif entropy > 5 * self.settings.entropy:
                state.pop("frozen", None)
                state.pop("came_back", None)
                # Entropy may flicker, so it must stay back for a good part of the run.
                if step >= THAWED * state.get("frozen_until", 0) or not self.open:
                    self.back_to_normal(step)

    def _has_come_back(self, step: int, window: Window) -> bool:
        standing, (measure, level) = window.standing(step), self.state.get("back_at", (None, 0))
        return standing.improving and standing.measure == measure and (standing.recent or 0) > level

    def _judge_frozen(self, step: int, entropy: float, series: str, window: Window) -> None:
        """A solved task looks the same, but for its reward."""
        frozen, standing = self.state["frozen"], window.standing(step)
        if standing.step > frozen.get("judged", frozen["since"]):
            frozen["judged"], frozen["groups"] = standing.step, frozen["groups"] + 1
        kl = abs(window.before(signals.APPROX_KL, step) or 0)
        if frozen["groups"] < FROZEN_GROUPS or kl > self.settings.kl:
            return
        if standing.measure in (None, "episode length"):
            return
        first, best, recent = (standing.first or 0, standing.best or 0, standing.recent or 0)
        # A policy that was trained before may be at its best from the first step.
        began_untrained = self.state["most"] >= 0.3 and not self.state["pretrained"]
        has_lost_half = recent < (first + best) / 2 and best - recent > 4 * standing.noise
        sign, since, back = "", frozen["since"], "Go back to a checkpoint from before that step."
        self.state.pop("back_at", None)
        if standing.fallen or (standing.improving and has_lost_half):
            reward = f"has fallen from {number(best)} to {number(recent)}"
            self.state["back_at"] = [standing.measure, recent + MADE_UP * (best - recent)]
            if standing.fallen_since is not None and standing.fallen_since < since:
                back = (
                    f"The fall began before that, at step {standing.fallen_since:,}, so first "
                    "check whether the env changed then. If not, go back to an earlier checkpoint."
                )
            if (standing.best_step or 0) > since:
                since = standing.best_step
                back = (
                    f"It was as certain at its best, at step {since:,}, so first check whether the "
                    "env changed after that. If not, go back to a checkpoint from about then."
                )
        elif began_untrained and not standing.improving and recent <= first + 0.1 * abs(first):
            reward = f"is {number(recent)}, no better than its first {number(first)}"
            if standing.has_worsened:
                reward = f"is {number(recent)}, worse than its first {number(first)}"
                sign = "If it fell steadily from the start, check the sign of your loss."
        else:
            return
        self.fire(
            step,
            "critical",
            title="The policy has collapsed",
            summary=f"Since step {frozen['since']:,} it has all but stopped exploring (entropy is "
            f"{abs(entropy):.1%} of the most), and the mean reward {reward}. "
            "With no exploration there is nothing to learn from, so it is unlikely to recover.",
            advice=sentences(
                back,
                advice.explore_more(window.attempt),
                advice.lower_rate(window, step),
                sign,
            ),
            since=since,
            series=series,
        )
