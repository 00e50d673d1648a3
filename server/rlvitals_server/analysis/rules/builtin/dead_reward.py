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
FEWEST_STRETCHES, WAIT_SHARE = 8, 0.01


class DeadReward(QuietRule):
    """An env that paid at nearly every step has suddenly stopped paying at all."""

    name = "dead_reward"
    manual = Manual(
        "quiet",
        fires_when="After 1,000 steps of which 90% had a reward, every reward is at once exactly "
        "0, for 1% and a whole episode. Only `info` if they were costs, which a policy may learn "
        "to avoid",
        remedy="Mend what computes the reward",
    )
    # A policy that has broken down may stand still, and so be paid nothing.
    causes = (Cause(name, Family.OUTCOME, ("reward_collapse",), follows=ANY_FAULT, turn=-1),)
    reads = (signals.REWARD_ABS_MAX,)
    consults = (signals.EPISODE_RETURN,)
    needs = (need.points(*reads), need.points(signals.EPISODE_RETURN))

    def judge(self, window: Window) -> None:
        self.start(window)
        state, sizes = self.state, window.points(signals.REWARD_ABS_MAX)
        paid = Points(sizes.steps, (sizes.values != 0).astype(float))
        for step, share, _ in stretches.means(state, paid, window):
            dense, silent = state.get("dense", 0), state.get("silent", 0)
            if share >= DENSE_SHARE:
                state |= {"dense": 1 if silent else dense + 1, "silent": 0, "since": step}
                self.resolve(step)
            elif share and silent:  # the stretch in which it stops may have some
                state["dense"] = 0
                self.resolve(step)
            else:
                state["silent"] = silent + 1
                if not silent:
                    state["was_paid"] = (window.standing(step).recent or 0) > 0
                if min(dense, silent) >= FEWEST_STRETCHES:
                    self._report(window, step, state["since"])

    def _report(self, window: Window, step: int, since: int) -> None:
        is_long = step - since >= self.patience(window, WAIT_SHARE)
        if not is_long or window.before(signals.EPISODE_RETURN, step) != 0:
            return
        what = "cost" if not self.state["was_paid"] else "reward"
        look = (
            "for what changed in the env at that step: a sensor or a connection that failed, a "
            "weight that decayed to 0, or an error that is caught."
        )
        self.report(
            step,
            since,
            "info" if what == "cost" else "warning",
            title=f"The {what}s have stopped",
            summary=f"Until about step {since:,} nearly every step had a {what}, and since then "
            "every reward has been exactly 0.",
            advice=f"Unless the policy has learnt to avoid them all, look {look}"
            if what == "cost"
            else f"Look {look} Go back to a checkpoint from before it.",
            series=signals.REWARD_ABS_MAX,
        )
