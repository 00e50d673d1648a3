"""An update that does not see what the rollout saw."""

from pydantic import Field

from rlvitals.protocol import events, signals
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, RuleSettings
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.quiet import QuietRule
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

# Once may be a callback that loaded other weights, unless it is the first time and far too large.
IN_A_ROW, FAR = 2, 10
# A plain loop may fit a scaler of its inputs in its first update, which moves the policy once.
FAR_IN_A_LOOP = 100
SOUND_READINGS, SOUND_SHARE = 10, 1 / 3
# In 16 bits, rounding reaches this many times the machine epsilon.
EPSILONS = 16
# Where a layer is known to differ, the difference need only be more than float32's rounding.
EXPLAINED_SHARE = 0.05
# A layer of running statistics may learn between rollout and update. For so many readings it moves
# enough to need such a multiple of the limit.
YOUNG_READINGS, YOUNG_SLACK = 20, 5
# Logits and raw actions of up to these sizes add no rounding to speak of.
USUAL_GAP, USUAL_ACTION = 20, 5
_READ = (signals.FIRST_LOG_RATIO, signals.POLICY_ROUNDING)


class MismatchSettings(RuleSettings):
    log_ratio: float = Field(
        0.02, gt=0, description="The mean log-ratio that rounding cannot explain"
    )


class RolloutMismatch(QuietRule):
    """Before an update's first step, the policy gives other probabilities than in the rollout."""

    name = "rollout_mismatch"
    manual = Manual(
        "quiet",
        fires_when="Twice in a row, the mean log-ratio before an update's first step is above "
        "`log_ratio`. The limit is higher for 16-bit outputs, sharp policies and a young layer "
        "of running statistics, and 20 times lower with dropout or batch normalisation. "
        "Also if the env overwrites an observation before it is stored",
        remedy="Apply masks in the update, remove dropout, return copies",
    )
    causes = (Cause(name, Family.SETTING),)
    Settings = MismatchSettings
    reads = _READ
    hears = (events.OverwrittenObservation, events.Broadcast, events.Start)
    consults = (signals.STD_MIN, signals.LOGIT_GAP, signals.ACTION_SCALE, signals.MASK_SPARSITY)
    needs = (need.ON_POLICY, need.points(signals.FIRST_LOG_RATIO))

    def judge(self, window: Window) -> None:
        if window.heard(events.Start) and window.attempt.start_state.envs == "rebuilt":
            self.resolve(window.attempt.first_step, "overwritten")
            self.resolve(window.attempt.first_step, "broadcast")
        for broadcast in window.heard(events.Broadcast):
            shapes = broadcast.data
            self.report(
                broadcast.step,
                self.start(window),
                key="broadcast",
                title="The update's log-probabilities broadcast",
                summary=f"`log_prob` was given actions of shape {tuple(shapes.actions)} for a "
                f"distribution of shape {tuple(shapes.parameters)}, and so gave "
                f"{tuple(shapes.result)}: each action under every other sample's distribution. The "
                "probability ratios are then wrong, and can overflow.",
                advice="Give the batch of actions the distribution's shape. An axis of size 1 is "
                "easily lost when samples are stacked or squeezed. No learning rate mends this.",
            )
        for event in window.heard(events.OverwrittenObservation):
            self.report(
                event.step,
                self.start(window),
                key="overwritten",
                title="The env overwrites its last observation",
                summary="Its step changes the array that it returned the step before, which the "
                "trainer has yet to store. So each action is learnt against the observation that "
                "followed it.",
                advice="Return a copy of the observation from the vectorised env and its wrappers.",
            )
        facts = window.attempt.facts
        far = FAR_IN_A_LOOP if facts.is_own_loop else FAR
        slack = YOUNG_SLACK if facts.has_running_layer else 1
        for step, size, rounding in self.readings(window, *_READ):
            is_first = "streaks" not in self.state
            limit = self._limit(window, step, rounding)
            is_young = self.streak(step, True, "all")[0] <= YOUNG_READINGS
            count, since = self.streak(step, size > limit * (slack if is_young else 1))
            if self.streak(step, size < SOUND_SHARE * limit, "sound")[0] >= SOUND_READINGS:
                self.resolve(step)
            elif (count >= IN_A_ROW or (is_first and size > far * limit)) and not self.open:
                self._report(window, step, since, size, limit)

    def _limit(self, window: Window, step: int, rounding: float) -> float:
        """A sharper policy magnifies the rounding in its output."""
        limit = float(self.settings.log_ratio)
        if window.attempt.facts.layer_that_differs_in_training:
            limit *= EXPLAINED_SHARE
        std = min(1.0, window.before(signals.STD_MIN, step) or 1.0)
        gap = (window.peak_before(signals.LOGIT_GAP, step) or 0) / USUAL_GAP
        action = (window.peak_before(signals.ACTION_SCALE, step) or 0) / USUAL_ACTION
        action *= window.attempt.facts.action_half_range or 1
        return max(limit, EPSILONS * rounding) * max(1, gap, action) / std

    def _report(self, window: Window, step: int, since: int, size: float, limit: float) -> None:
        advice = (
            "Look for noise, statistics or a recurrent state that differ between rollout and "
            "update, an action that is stored after clipping, an observation that is changed in "
            "place, a stale copy of the policy that acts, a softmax over the batch's axis, or "
            "log-probabilities of shape (n, 1), which broadcast."
        )
        if layer := window.attempt.facts.layer_that_differs_in_training:
            advice = f"The layer {layer} acts differently in updates. Remove it, or use LayerNorm."
        elif window.peak_before(signals.MASK_SPARSITY, step):
            advice = f"Check that the update applies the rollout's action masks. {advice}"
        self.report(
            step,
            since,
            title="The update does not see what the rollout saw",
            summary="Before an update's first step, every probability ratio must be 1. The "
            f"log-ratios have a mean size of {number(size)}, so the gradient is for a policy that "
            "did not collect the data. No learning rate mends that.",
            advice=advice,
            series=signals.FIRST_LOG_RATIO,
            limit=limit,
        )
