import math

from pydantic import Field

from rlvitals.protocol import signals
from rlvitals_server.analysis.rules import advice, need, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.trend import Trend, foretell
from rlvitals_server.analysis.rules.window import Window, finite
from rlvitals_server.text import number

# exp(-104) is 0 in float32.
PROBABILITY_UNDERFLOWS = 104.0
# Any policy that learns reaches such a gap, so a fault has not begun before it.
ORDINARY_GAP = 10.0
ORDINARY_INPUT = 10.0
# Less may be only the difference between an episode's start and its middle.
GROWN = 10
_LOGITS = (signals.LOGIT_GAP, signals.LOGIT_MAX)


class LogitSettings(RuleSettings):
    gap: float = Field(
        80.0,
        gt=0,
        description="The gap that fires it. While the reward is good it is only `info`, up to "
        "a hundred times this",
    )


class LogitExplosion(Rule):
    """The gap between legal logits nears the point where a probability becomes exactly zero."""

    name = "logit_explosion"
    manual = Manual(
        "gradual",
        fires_when="The gap between legal logits is above `gap`; a probability is 0 from 104. "
        "While the reward is good it is `info`, up to 100 times `gap`. So it is for a model that "
        "came trained, until the gap has grown tenfold or is ten times `gap`. What a new network "
        "with small inputs and logits shows before its first update is taken for a mask, and "
        "subtracted. A real gap is then seen late",
        remedy="Lower the learning rate, scale inputs",
    )
    causes = (Cause(name, Family.DYNAMICS),)
    Settings = LogitSettings
    reads = (*_LOGITS, signals.GRAD_NORM)
    consults = (*reads, *advice.RATES, signals.OBS_ABS_MAX)
    needs = (
        need.DISCRETE_ACTIONS,
        need.probed_alone(signals.LOGIT_MAX, "The policy has no logits."),
        need.points(*_LOGITS, fewest=3),
    )

    def judge(self, window: Window) -> None:
        series, points = window.preferred(self.state, *_LOGITS)
        trend, gap = Trend(self.state, floor=1.0, early=1), self.settings.gap
        began_trained = self.state.setdefault("began_trained", window.attempt.came_trained)
        if "mask" not in self.state and (updates := finite(window.points(signals.GRAD_NORM))).size:
            self.state["mask"] = [first := updates.steps.item(0), _mask_before(first, window)]
        updated_at, depth = self.state.get("mask", (math.inf, 0.0))
        for step, widest in stretches.peaks(self.state, points, window):
            may_be_masked = widest > ORDINARY_GAP and window.attempt.is_untrained
            if may_be_masked and window.step_before(series, step) is None:
                continue  # one point does not tell a mask from large logits
            mask = depth if step > updated_at else _mask_before(step, window)
            peak = max(0.0, widest - mask)
            trend.add(step, peak)
            if peak <= ORDINARY_GAP:
                self.state["ordinary_at"] = step
            # The largest logit alone may be an offset that they all share, unless it has grown.
            if trend.level >= gap and (series == signals.LOGIT_GAP or trend.growth >= GROWN):
                # Logits go on growing after a task is solved, and that does no harm.
                standing = window.standing(step)
                is_moderate = max(trend.growth, trend.level / gap) < GROWN
                came_so = began_trained and is_moderate and not standing.fallen
                harmless = (standing.improving or came_so) and trend.level < 100 * gap
                self._report(trend, window, "info" if harmless else "warning", series)
            elif trend.level < gap / 2:
                self.back_to_normal(step)

    def _report(self, trend: Trend, window: Window, severity: Severity, series: str) -> None:
        if not self.is_news(severity):
            return
        what = (
            "The gap between legal logits" if series == signals.LOGIT_GAP else "The largest logit"
        )
        if self.state.get("mask", (0, 0))[1]:
            what = "The gap between logits, less what seems to be a mask's depth,"
        story = f"grew {trend.story()}" if trend.growth >= 2 else f"is {number(trend.level)}"
        forecast = trend.forecast(PROBABILITY_UNDERFLOWS, window)
        summary = (
            f"{what} {story}. At a gap of {PROBABILITY_UNDERFLOWS:g} the less likely action's "
            "probability is exactly 0 in float32, so it is never tried or learnt about again."
            f"{foretell(forecast, 'that happens', window)}"
        )
        title = "Logits are exploding" if trend.growth >= 2 else "Logits are far too large"
        remedy = advice.lower_rate(window, trend.step)
        largest = window.peak_before(signals.OBS_ABS_MAX, trend.step)
        if largest is None or largest > ORDINARY_INPUT:
            remedy += " Scale observations to about 1."
        if severity == "info":
            title = "The policy has become completely certain"
            remedy = "This does no harm while the reward is good and the task stays the same."
        self.fire(
            trend.step,
            severity,
            title=title,
            summary=summary,
            advice=remedy,
            since=max(trend.onset, self.state.get("ordinary_at", 0)),
            series=series,
            limit=PROBABILITY_UNDERFLOWS,
            forecast=forecast,
        )


def _mask_before(step: int, window: Window) -> float:
    """The depth of one that is too shallow for the probe to know, such as log(mask + 1e-45)."""
    if not window.attempt.is_untrained or window.step_before(signals.GRAD_NORM, step) is not None:
        return 0.0
    gap, logit, seen = (window.peak_before(n, step) for n in (*_LOGITS, signals.OBS_ABS_MAX))
    if gap is None or logit is None or seen is None:
        return 0.0
    return gap if logit < ORDINARY_GAP < gap and seen <= ORDINARY_INPUT else 0.0
