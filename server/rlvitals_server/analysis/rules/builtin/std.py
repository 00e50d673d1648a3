"""A Gaussian policy's σ running away in either direction."""

import math
from dataclasses import replace

from pydantic import Field

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules import advice, need, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import BAD_ACTION, Cause, Family
from rlvitals_server.analysis.rules.trend import (
    NEAR_OVERFLOW,
    SQUARE_OVERFLOWS,
    STAIR,
    Trend,
    foretell,
)
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number, sentences

# Below this, float32 cannot tell a sample from a mean of order 1.
SMALLEST_STD = 1.2e-7
MEAN_SHARE = 0.3
# A smaller entropy bonus is too weak to be the first suspect.
LEAST_BONUS = 0.001


def _of_action(window: Window, series: str, step: int) -> str:
    action = window.before(series, step)
    return "σ" if action is None else f"σ of {window.attempt.action_name(action)}"


class ExplosionSettings(RuleSettings):
    factor: float = Field(
        10.0,
        gt=1,
        description="How many times both its early level and half the action range σ must be. "
        "Three tenths of that for the mean σ that a trainer logs",
    )


class StdExplosion(Rule):
    """A Gaussian policy's σ has grown far beyond the range of its actions."""

    name = "std_explosion"
    manual = Manual(
        "gradual",
        fires_when="σ is `factor` times both its first value and half the action range, taken as "
        "1 if unknown. For a logged mean σ, three tenths of `factor`",
        remedy="Lower the entropy bonus, bound log σ",
    )
    causes = (Cause(name, Family.DYNAMICS, leads_to=(Family.SCALE, *BAD_ACTION)),)
    Settings = ExplosionSettings
    reads = (signals.STD_MAX, signals.LOGGED_STD)
    consults = (signals.STD_MAX_ACTION, *advice.RATES)
    needs = (need.CONTINUOUS_ACTIONS, need.GAUSSIAN, need.points(*reads, fewest=3))

    def judge(self, window: Window) -> None:
        series, points = window.preferred(self.state, *self.reads)
        half_range = window.attempt.facts.action_half_range
        # One action that hardly matters may have a wide σ, but not all of them on average.
        factor = self.settings.factor
        if series == signals.LOGGED_STD:
            factor = max(MEAN_SHARE * factor, STAIR)
        if window.attempt.facts.actions_are_squashed:
            # It acts before tanh, whatever the range. The usual limit on it is e² = 7.4.
            trend = Trend(self.state, floor=math.e**2, early=1)
        else:
            trend = Trend(self.state, floor=half_range or 1.0, early=1)
        for step, peak in stretches.peaks(self.state, points, window):
            trend.add(step, peak)
            if trend.growth >= factor:
                severity: Severity = "critical" if trend.level >= NEAR_OVERFLOW else "warning"
                self._report(trend, window, severity, series)
            elif trend.growth < math.sqrt(factor):
                self.back_to_normal(step)

    def _report(self, trend: Trend, window: Window, severity: Severity, series: str) -> None:
        if not self.is_news(severity):
            return
        forecast = trend.forecast(SQUARE_OVERFLOWS, window)
        bonus = window.attempt.setting(Setting.ENTROPY_BONUS)
        remedy = "Check that actions affect the reward."
        if bonus is not None and bonus >= LEAST_BONUS:
            name = window.attempt.name_of(Setting.ENTROPY_BONUS)
            remedy = f"{name}={bonus:g} is the likely cause: try {0.01 if bonus > 0.05 else 0:g}."
        elif bonus is not None:
            remedy = f"{advice.lower_rate(window, trend.step)} {remedy}"
        elif window.attempt.may_have(Setting.ENTROPY_BONUS):
            remedy = f"Lower the entropy bonus if there is one. {remedy}"
        self.fire(
            trend.step,
            severity,
            title="The policy's noise σ is exploding",
            summary=f"{_of_action(window, signals.STD_MAX_ACTION, trend.step)} grew "
            f"{trend.story()}. Actions are then mostly noise, which clipping hides from the env."
            f"{foretell(forecast, 'σ² overflows float32', window)}",
            advice=f"{remedy} {window.attempt.idioms.limit_std}",
            since=trend.onset,
            series=series,
            limit=SQUARE_OVERFLOWS,
            forecast=forecast,
        )


class CollapseSettings(RuleSettings):
    factor: float = Field(
        1000.0,
        gt=1,
        description="By how many times σ must have shrunk. A tenth of that is enough if "
        "log-ratios are above 10",
    )


class StdCollapse(Rule):
    """A Gaussian policy's σ is heading for zero."""

    name = "std_collapse"
    manual = Manual(
        "gradual",
        fires_when="The smallest σ has shrunk `factor` times, or a tenth of that with log-ratios "
        "above 10. Not with a replay buffer",
        remedy="Put a floor under σ, limit the KL",
    )
    causes = (Cause(name, Family.DYNAMICS),)
    Settings = CollapseSettings
    reads = (signals.STD_MIN, signals.LOGGED_STD)
    consults = (signals.STD_MIN_ACTION, signals.LOG_RATIO_MAX)
    needs = (need.CONTINUOUS_ACTIONS, need.ON_POLICY, need.points(*reads, fewest=3))

    def judge(self, window: Window) -> None:
        # Learning from replay has no probability ratio, and may rightly be sure in some states.
        if window.attempt.facts.has_replay_buffer:
            return
        series, points = window.preferred(self.state, *self.reads)
        trend, factor = Trend(self.state, early=1), self.settings.factor
        # Its inverse grows. Judging each stretch by its largest σ ignores odd states under gSDE.
        for step, std in stretches.peaks(self.state, points, window):
            trend.add(step, 1 / max(std, 1e-45))
            if trend.growth >= factor / 10:
                ratio = window.before(signals.LOG_RATIO_MAX, step) or 0.0
                if trend.growth >= factor or ratio >= 10:
                    severity: Severity = (
                        "critical" if trend.level * SMALLEST_STD >= 1 else "warning"
                    )
                    self._report(trend, window, severity, series)
            elif trend.growth < math.sqrt(factor / 10):
                self.back_to_normal(step)

    def _report(self, trend: Trend, window: Window, severity: Severity, series: str) -> None:
        if not self.is_news(severity):
            return
        forecast = trend.forecast(1 / SMALLEST_STD, window)
        if forecast:
            forecast = replace(forecast, from_value=1 / forecast.from_value, value=SMALLEST_STD)
        bonus = window.attempt.setting(Setting.ENTROPY_BONUS) or 0.0
        name = window.attempt.name_of(Setting.ENTROPY_BONUS)
        blame = f"{name}={bonus:g} is negative, which rewards a small σ: use 0 or more."
        self.fire(
            trend.step,
            severity,
            title="The policy's noise σ is collapsing",
            summary=f"{_of_action(window, signals.STD_MIN_ACTION, trend.step)} shrank from "
            f"{number(1 / trend.baseline)} to {number(1 / trend.newest)} in "
            f"{trend.step - trend.onset:,} steps. The policy has stopped exploring, and the "
            "slightest change of its mean makes the probability ratio huge."
            f"{foretell(forecast, 'σ falls below the precision of float32', window)}",
            advice=sentences(
                blame if bonus < 0 else "",
                "Put a floor under log_std.",
                advice.limit_kl(window.attempt),
            ),
            since=trend.onset,
            series=series,
            limit=SMALLEST_STD,
            forecast=forecast,
        )
