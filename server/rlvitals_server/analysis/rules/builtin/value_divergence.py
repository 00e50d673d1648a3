import numpy as np
from pydantic import Field

from rlvitals.protocol import signals
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import advice, need, returns, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.trend import SQUARE_OVERFLOWS, Trend, foretell
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number


class ValueSettings(RuleSettings):
    factor: float = Field(
        3.0, gt=1, description="How many times the largest possible return a value must be"
    )


class ValueDivergence(Rule):
    """Q or V has grown beyond anything that the rewards could add up to."""

    name = "value_divergence"
    manual = Manual(
        "gradual",
        fires_when="Q or V has grown to `factor` times max|r| / (1 − γ) with the entropy term. "
        "That term stops at its first size or the rewards', since the temperature follows a "
        "diverging Q. Critical from 1,000 times. A plain loop may scale its rewards unseen, so "
        "there max|r| counts 100 times, and as at least 10. What lies between is an info",
        remedy="Slow the target updates",
    )
    causes = (Cause(name, Family.DYNAMICS),)
    Settings = ValueSettings
    reads = (signals.VALUE_MAX, signals.VALUE_MIN)
    consults = (
        signals.REWARD_ABS_MAX,
        signals.LOGGED_TEMPERATURE,
        signals.EPISODE_RETURN,
        *advice.RATES,
    )
    needs = (need.points(*reads, fewest=3), need.points(signals.REWARD_ABS_MAX))

    def judge(self, window: Window) -> None:
        for series, sign in ((signals.VALUE_MAX, 1), (signals.VALUE_MIN, -1)):
            state, points = self.state.setdefault(series, {}), window.points(series)
            trend = Trend(state, floor=1.0, early=1)
            sizes = Points(points.steps, np.maximum(sign * points.values, 0))
            for step, peak in stretches.peaks(state, sizes, window):
                trend.add(step, peak)
                returns.note_first_temperature(state, window, step)
                # No need to work the bound out again while values are within the last one.
                if trend.level <= state.get("bound", 0) and series not in self.open:
                    self.back_to_normal(step, series)
                    continue
                if (bound := returns.largest(state, window, step, as_paid=True)) is None:
                    continue
                state["bound"], factor = bound, self.settings.factor
                # A model that was trained before expects rewards that this run has yet to see.
                seen_rewards = window.before(signals.EPISODE_RETURN, step) is not None
                if trend.level >= factor * bound and trend.growth >= (
                    factor if seen_rewards else 100
                ):
                    excess = trend.level / (returns.largest(state, window, step) or bound)
                    severity: Severity = "warning" if excess >= factor else "info"
                    severity = "critical" if excess >= 1000 else severity
                    self._report(trend, window, severity, series, sign * bound)
                elif trend.level <= bound:
                    self.back_to_normal(step, series)

    def _report(
        self, trend: Trend, window: Window, severity: Severity, series: str, bound: float
    ) -> None:
        if not self.is_news(severity, series):
            return
        is_sure = severity != "info"
        forecast = trend.forecast(SQUARE_OVERFLOWS, window) if is_sure else None
        unless = "The" if is_sure else "Unless the script scales them or adds to them, the"
        self.fire(
            trend.step,
            severity,
            key=series,
            title=f"Value estimates {'are' if is_sure else 'may be'} diverging",
            summary=f"The size of the {'highest' if bound > 0 else 'lowest'} estimate grew "
            f"{trend.story()}, though the rewards seen so far cannot add up to more than "
            f"{number(abs(bound))}. {unless} critic is feeding on its own errors."
            f"{foretell(forecast, 'its loss overflows float32', window)}",
            advice=advice.steady_the_critic(window, trend.step),
            since=trend.onset,
            series=series,
            limit=bound,
            forecast=forecast if bound > 0 else None,
        )
