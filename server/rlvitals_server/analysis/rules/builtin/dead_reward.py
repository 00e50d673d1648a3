from rlvitals.protocol import signals
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import need, stretches
from rlvitals_server.analysis.rules.base import Manual
from rlvitals_server.analysis.rules.builtin.reward_collapse import ANY_FAULT
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.quiet import QuietRule
from rlvitals_server.analysis.rules.window import Window

# A goal's or a reset's step may pay nothing.
DENSE_SHARE = 0.9
# An env that pays only by day, or on weekdays, has had several such turns within this share.
PAID_SHARE, PAID_SHARE_OF_UNKNOWN, FEWEST_PAID_STEPS = 0.1, 0.02, 1000
WAIT_SHARE, FEWEST_STRETCHES, FADING_STRETCHES = 0.01, 8, 3
# The silence must be so many times any earlier pause, and a shorter time of pay.
OUTLASTS = 4
_WHERE = (
    "for what changed in the env at that step: a sensor or a connection that failed, a weight "
    "that decayed to 0, or an error that is caught."
)


class DeadReward(QuietRule):
    """An env that paid at nearly every step has suddenly stopped paying at all."""

    name = "dead_reward"
    manual = Manual(
        "quiet",
        fires_when="After 1,000 steps or more of which nine in ten had a reward, every one is at "
        "once exactly 0: for 1%, a whole episode, and 4 times any earlier pause. If pay lasted "
        "under 10% (2% where the length is unknown), also for 4 times that. Only `info` if they "
        "were costs, which a policy may learn to avoid",
        remedy="Mend what computes the reward",
    )
    # A policy that has broken down may stand still, and so be paid nothing.
    causes = (Cause(name, Family.OUTCOME, ("reward_collapse",), follows=ANY_FAULT, turn=-1),)
    reads = (signals.REWARD_ABS_MAX,)
    consults = (signals.EPISODE_RETURN, signals.REWARD_MIN)
    needs = (need.points(*reads), need.points(signals.EPISODE_RETURN))

    def judge(self, window: Window) -> None:
        self.start(window)
        state, sizes = self.state, window.points(signals.REWARD_ABS_MAX)
        paid = Points(sizes.steps, (sizes.values != 0).astype(float))
        for step, share, _ in stretches.means(state, paid, window):
            silent, thin = state.get("silent", 0), state.get("thin", 0)
            if share and silent:
                state["longest_pause"] = max(silent, state.get("longest_pause", 0))
                self.resolve(step, unfounded=True)
            state["silent"] = 0 if share else silent + 1
            if share >= DENSE_SHARE:
                if thin >= FEWEST_STRETCHES or "dense_from" not in state:
                    state["dense_from"] = step
                state["since"], state["thin"] = step, 0
                state["were_costs"] = (window.before(signals.REWARD_MIN, step) or 0) < 0
                continue
            state["thin"] = thin + 1
            if not thin and (recent := window.standing(step).recent) is not None:
                state["were_costs"] = recent <= 0
            if "dense_from" in state and self._has_died(window, step):
                self._report(step, state["since"], state["were_costs"])

    def _has_died(self, window: Window, step: int) -> bool:
        state, share = self.state, PAID_SHARE if self.budget(window) else PAID_SHARE_OF_UNKNOWN
        paid_for, lasted = state["since"] - state["dense_from"], step - state["since"]
        return bool(
            paid_for >= FEWEST_PAID_STEPS
            and (paid_for >= self.patience(window, share) or lasted >= OUTLASTS * paid_for)
            and state["thin"] - state["silent"] <= FADING_STRETCHES
            and state["silent"] > max(FEWEST_STRETCHES, OUTLASTS * state.get("longest_pause", 0))
            and lasted >= self.patience(window, WAIT_SHARE)
            and window.before(signals.EPISODE_RETURN, step) == 0
        )

    def _report(self, step: int, since: int, were_costs: bool) -> None:
        what = "cost" if were_costs else "reward"
        self.report(
            step,
            since,
            "info" if were_costs else "warning",
            title=f"The {what}s have stopped",
            summary=f"Until about step {since:,} nearly every step had a {what}, and since then "
            "every reward has been exactly 0.",
            advice=f"Unless the policy has learnt to avoid them all, look {_WHERE}"
            if were_costs
            else f"Look {_WHERE} Go back to a checkpoint from before it.",
            series=signals.REWARD_ABS_MAX,
        )
