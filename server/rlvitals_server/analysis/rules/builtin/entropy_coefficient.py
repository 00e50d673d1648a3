import math

from pydantic import Field

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules import advice, need, returns, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.trend import NEAR_OVERFLOW, SQUARE_OVERFLOWS, Trend, foretell
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number, sentences


class TemperatureSettings(RuleSettings):
    factor: float = Field(
        10.0,
        gt=1,
        description="How many times both its early level and the largest reward it must be. A "
        "hundred times as much where rewards are unknown",
    )


class EntropyCoefficient(Rule):
    """The temperature has grown until the entropy bonus dwarfs the reward."""

    name = "entropy_coefficient"
    manual = Manual(
        "gradual",
        fires_when="The temperature is `factor` times both its first value and the largest "
        "reward. If its target is within reach and Q is beyond its bound, the cause is "
        "`value_divergence`",
        remedy="A reachable entropy target, or a steadier critic",
    )
    causes = (Cause(name, Family.SETTING, follows=(Family.SCALE, "value_divergence")),)
    Settings = TemperatureSettings
    reads = (signals.LOGGED_TEMPERATURE,)
    consults = (
        signals.REWARD_ABS_MAX,
        signals.VALUE_MAX,
        signals.VALUE_MIN,
        signals.LOGGED_TEMPERATURE,
        *advice.RATES,
    )
    needs = (
        need.OFF_POLICY,
        need.probed_alone(signals.LOGGED_TEMPERATURE, "No learnt temperature was found."),
        need.points(signals.LOGGED_TEMPERATURE, fewest=3),
    )

    def judge(self, window: Window) -> None:
        if not window.attempt.may_have(Setting.TARGET_ENTROPY):
            return
        trend, factor = Trend(self.state, early=1), self.settings.factor
        for step, peak in stretches.peaks(self.state, window.points(self.reads[0]), window):
            trend.add(step, peak)
            self.state.setdefault("first_temperature", peak)
            if trend.growth < factor:
                if trend.growth < factor**0.5:
                    self.back_to_normal(step)
                continue
            # It rightly grows until it matches the rewards, however small it began.
            reward = window.peak_before(signals.REWARD_ABS_MAX, step)
            if trend.level >= factor * (100 if reward is None else max(1.0, reward)):
                severity: Severity = "critical" if trend.level >= NEAR_OVERFLOW else "warning"
                self._report(trend, window, severity, reward)

    def _report(
        self, trend: Trend, window: Window, severity: Severity, reward: float | None
    ) -> None:
        if not self.is_news(severity):
            return
        forecast = trend.forecast(SQUARE_OVERFLOWS, window)
        cause, why, remedy = self._blame(window, trend.step)
        against = "" if reward is None else f", against rewards of at most {number(reward)}"
        self.fire(
            trend.step,
            severity,
            cause=cause,
            title="The entropy temperature is exploding"
            if cause == self.name
            else "The critic is diverging, and drags the temperature up",
            summary=f"The temperature grew {trend.story()}{against}. {why}"
            f"{foretell(forecast, 'the loss overflows float32', window)}",
            advice=remedy,
            since=trend.onset,
            series=self.reads[0],
            limit=SQUARE_OVERFLOWS,
            forecast=forecast,
        )

    def _blame(self, window: Window, step: int) -> tuple[str, str, str]:
        """The cause, a sentence on how it acts, and the advice."""
        attempt = window.attempt
        name, target = (
            attempt.name_of(Setting.TARGET_ENTROPY),
            attempt.setting(Setting.TARGET_ENTROPY),
        )
        why = (
            "It rises whenever the policy's entropy is below its target, and the agent now learns "
            "to be random rather than to earn reward."
        )
        can_fix = attempt.may_have(Setting.TEMPERATURE)
        fix = (
            f"You can also fix {attempt.name_of(Setting.TEMPERATURE)} at a number."
            if can_fix
            else ""
        )
        limit = "a squashed policy has at most 0.69 for each action"
        if most := returns.uniform_entropy(attempt.facts):
            limit = f"a uniform choice among these actions has {number(most)}"
        if returns.target_may_be_out_of_reach(window):
            check = f"Check {name}={target:g}, which is probably out of reach: {limit}."
            return self.name, why, sentences(check, "Lower it, or use its default.", fix)
        value = max(
            window.peak_before(series, step) or 0
            for series in (signals.VALUE_MAX, signals.VALUE_MIN)
        )
        if value > (returns.largest(self.state, window, step) or math.inf):
            why = (
                f"Value estimates have reached {number(value)}, more than the rewards allow. "
                "They pull the policy to its bounds, and the temperature follows."
            )
            return "value_divergence", why, advice.steady_the_critic(window, step)
        check = f"Check that {name} is within reach: {limit}."
        others = "A diverging critic or unscaled observations can hold the entropy down."
        remedy = advice.steady_the_critic(window, step)
        return self.name, why, sentences(check if target is None else "", others, remedy, fix)
