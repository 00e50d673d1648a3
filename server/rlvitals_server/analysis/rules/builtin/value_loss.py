"""What a logged value loss says by itself."""

import math
from typing import Any

from pydantic import Field

from rlvitals.protocol import signals
from rlvitals_server.analysis.rules import advice, need, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.trend import SQUARE_OVERFLOWS, Trend, foretell
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

LOSSES = (signals.VALUE_LOSS, signals.CRITIC_LOSS)
PROBES = (signals.VALUE_MAX, signals.REWARD_ABS_MAX)
# Growth of this many times the factor needs no second sign.
BEYOND_DOUBT = 1000
# No usual discount makes a value more than so many times the largest reward.
HORIZON = 1000


def _has(names: tuple[str, ...], window: Window, step: int) -> list[bool]:
    return [window.before(name, step) is not None for name in names]


def _is_beyond_rewards(loss: float, window: Window, step: int) -> bool:
    """The rewards are measured, and are too small to explain it."""
    largest = window.peak_before(signals.REWARD_ABS_MAX, step)
    is_known = largest is not None and not window.attempt.facts.may_reshape_rewards
    return is_known and HORIZON * (largest or 0) < math.sqrt(loss)


class GrowthSettings(RuleSettings):
    factor: float = Field(1000.0, gt=1, description="Growth over the early level that fires it")


class ValueLossGrowth(Rule):
    """In a run without probes, such as an imported one, the value loss has grown a thousandfold."""

    name = "value_loss_growth"
    manual = Manual(
        "gradual",
        fires_when="Without probes, the value loss, or else `train/loss`, has grown `factor` "
        "times and stays high, beyond what the size of the returns explains. The cause is "
        "`value_divergence`",
        remedy="Rescale rewards, lower the learning rate",
    )
    Settings = GrowthSettings
    reads = (*LOSSES, signals.TOTAL_LOSS)
    consults = (*PROBES, *LOSSES, *advice.RATES)
    needs = (need.UNPROBED_VALUES, need.points(*reads, fewest=8))

    def judge(self, window: Window) -> None:
        self._judge_loss(self.state, "", window.preferred(self.state, *LOSSES)[0], window)
        total = self.state.setdefault("total", {})
        if not total.get("is_mixed"):
            self._judge_loss(total, signals.TOTAL_LOSS, signals.TOTAL_LOSS, window)

    def _judge_loss(self, state: dict[str, Any], key: str, series: str, window: Window) -> None:
        trend, factor = Trend(state, floor=1.0), self.settings.factor
        for step, peak in stretches.peaks(state, window.points(series), window):
            # Where nothing else is logged, the total is the loss of Q.
            if key and key not in self.open and any(_has(LOSSES, window, step)):
                state["is_mixed"] = True
                return
            trend.add(step, peak)
            if trend.growth < math.sqrt(factor):
                self.back_to_normal(step, key)
            # With probes, other rules can tell values from rewards.
            elif key in self.open or all(_has(PROBES, window, step)):
                continue
            elif self._is_exploding(trend, window.standing(step)):
                self._report(trend, window, key, series)

    def _is_exploding(self, trend: Trend, standing: Standing) -> bool:
        factor = self.settings.factor
        if trend.growth >= BEYOND_DOUBT * factor and trend.climbed:
            return True
        has_lasted = trend.typical >= math.sqrt(factor) * trend.baseline
        # The loss is a squared error, which rightly grows with the returns that are predicted.
        returns = max(abs(level or 0) for level in (standing.best, standing.recent))
        explained = returns if standing.improving else returns / 10
        return trend.growth >= factor and has_lasted and math.sqrt(trend.level) > explained

    def _report(self, trend: Trend, window: Window, key: str, series: str) -> None:
        forecast = trend.forecast(SQUARE_OVERFLOWS**2, window)
        what = "Either the value estimates or the rewards are running away, and this run's data "
        what += "cannot tell which."
        remedy = "If single rewards have grown as much, rescale them. Otherwise the critic is "
        remedy += "diverging. "
        if _is_beyond_rewards(trend.level, window, trend.step):
            what, remedy = "The rewards are too small for that, so the values are running away.", ""
        self.fire(
            trend.step,
            "warning",
            key=key,
            cause="value_divergence",
            title=f"The {'training' if key else 'value'} loss is exploding",
            summary=f"It grew {trend.story()}. {what}"
            f"{foretell(forecast, 'it overflows float32', window)}",
            advice=remedy + advice.steady_the_critic(window, trend.step),
            since=trend.onset,
            series=series,
            forecast=forecast,
        )


class ScaleSettings(RuleSettings):
    loss: float = Field(1e10, gt=0, description="The first value loss that is too large")


class ValueLossScale(Rule):
    """The value loss is huge from the first update, as it is when rewards are."""

    name = "value_loss_scale"
    manual = Manual(
        "gradual",
        fires_when="The first value loss is above `loss`, unless the rewards are known to be too "
        "small for that. `info`, and without probes a warning once the run is `flat`. The cause is "
        "`reward_scale`",
        remedy="Rescale rewards",
    )
    Settings = ScaleSettings
    reads = LOSSES
    consults = PROBES
    needs = (need.points(*reads),)

    def judge(self, window: Window) -> None:
        state, limit = self.state, self.settings.loss
        if state.get("began_small"):
            return
        series, points = window.preferred(state, *LOSSES)
        for step, loss in stretches.peaks(state, points, window):
            first = state.setdefault("first", [step, loss])
            if first[1] < limit or _is_beyond_rewards(first[1], window, step):
                state["began_small"] = True
                return
            standing = window.standing(step)
            if loss < limit / 100:
                self.resolve(step)
            elif standing.improving and self.open.get("") == "warning":
                self.resolve(step)
                state["has_learnt"] = True
            elif loss >= limit and not state.get("has_learnt"):
                # With probes, the rewards themselves are judged.
                harms = standing.learning == "flat" and not all(_has(PROBES, window, step))
                self._report(step, "warning" if harms else "info", series, window)

    def _report(self, step: int, severity: Severity, series: str, window: Window) -> None:
        if not self.is_news(severity):
            return
        since, loss = self.state["first"]
        harm = ", and the reward has not improved" if severity == "warning" else ""
        self.fire(
            step,
            severity,
            cause="reward_scale",
            title="The value loss is huge from the start",
            summary=f"It began at {number(loss)}{harm}. The critic is off by about "
            f"{number(math.sqrt(loss))}, far more than a network that starts near 0 soon makes up.",
            advice=f"Scale rewards to about 1, or {window.attempt.idioms.normalise_rewards}.",
            since=since,
            series=series,
            limit=self.settings.loss,
        )
