"""Observations or rewards that grow by orders of magnitude."""

import math
from collections import deque
from typing import ClassVar

import numpy as np
from pydantic import Field

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import need, stretches
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.trend import (
    NEAR_OVERFLOW,
    RECENT,
    SQUARE_OVERFLOWS,
    Trend,
    foretell,
)
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

OVERFLOW_QUIET_STEPS = 5000
LONGEST_ROLLOUT = 10**12  # a script may state any number


class ScaleSettings(RuleSettings):
    factor: float = Field(
        100.0,
        gt=1,
        description="Growth over the early level that fires it, if that is exponential or never "
        "resets. Other growth needs ten times as much",
    )


def _overflowing(points: Points) -> deque[tuple[int, float]]:
    if not (is_huge := points.values >= SQUARE_OVERFLOWS).any():
        return deque()
    is_huge &= np.isfinite(points.values)
    return deque(zip(points.steps[is_huge].tolist(), points.values[is_huge].tolist(), strict=True))


class _InputScale(Rule):
    Settings = ScaleSettings
    consults: ClassVar[tuple[str, ...]] = (signals.EPISODE_LENGTH, signals.OBS_LARGEST_FEATURE)
    # How many times `factor` a single jump to a new, steady scale must be.
    jump: ClassVar[float]
    consequence: ClassVar[str]
    advice: ClassVar[str]  # with the names of `Idioms` in braces

    def subject(self, window: Window, step: int) -> tuple[str, str]:
        """The title, and the subject of the summary's first sentence."""
        raise NotImplementedError

    def judge(self, window: Window) -> None:
        # A network copes with anything of order 1, however small it began.
        early = 8 if window.attempt.facts.counts_env_steps else stretches.EARLY_STRETCHES
        trend = Trend(self.state, floor=1.0, early=early)
        points = window.points(self.reads[0])
        huge = _overflowing(points)
        for step, peak in stretches.peaks(self.state, points, window):
            while huge and huge[0][0] <= step:
                self._report_overflow(*huge.popleft(), window)
            if peak <= 0:  # a stretch without a reward says nothing about their size
                continue
            trend.add(step, peak)
            is_high = trend.growth >= self.settings.factor
            self.state["stretches_high"] = is_high * (self.state.get("stretches_high", 0) + 1)
            self.resolve_if_quiet(step)
            if peak >= SQUARE_OVERFLOWS and "" not in self.open:
                continue
            if min(peak / trend.baseline, peak) >= NEAR_OVERFLOW and trend.growth >= 10:
                self._report(trend, window, "critical")
            elif "" not in self.open and self._is_runaway(trend, window):
                self._report(trend, window, "warning")
            elif trend.growth < math.sqrt(self.settings.factor):
                self.back_to_normal(step)
        while huge:
            self._report_overflow(*huge.popleft(), window)

    def _is_runaway(self, trend: Trend, window: Window) -> bool:
        factor = self.settings.factor
        if trend.growth < factor:
            return False
        if trend.typical >= self.jump * factor * trend.baseline:
            return True
        if not trend.climbed:
            return False
        # A position or a clock grows within each episode, and further as the agent improves.
        # That growth is not exponential, and it starts again with every episode.
        longest = window.peak_before(signals.EPISODE_LENGTH, trend.step)
        n_envs = window.attempt.setting(Setting.ENVS) or 1
        never_resets = longest is not None and trend.steps_rising >= 4 * longest * n_envs
        if never_resets or ((line := trend.line()) and line.rises_steadily):
            return True
        # A few outliers of a heavy tail may meet, and hold the level up while they are recent.
        return bool(trend.growth >= 10 * factor and self.state["stretches_high"] > 2 * RECENT)

    def _report_overflow(self, step: int, peak: float, window: Window) -> None:
        """One such value is enough, and the crash may come before its stretch is over."""
        self.resolve_if_quiet(step)
        if "" in self.open:
            return
        # It does its harm in the update, which may be a whole rollout away.
        rollout = window.attempt.rollout_steps(if_unknown=stretches.STRETCH_STEPS_PER_ENV)
        wait = OVERFLOW_QUIET_STEPS + int(min(max(rollout, 0), LONGEST_ROLLOUT))
        self.note_occurrence(step, wait, "overflow")
        if "overflow" not in self.open:
            title, subject = self.subject(window, step + 1)
            self.fire(
                step,
                "critical",
                key="overflow",
                title=title.replace("growing ", ""),
                summary=f"{subject} reached {number(peak)}, whose square overflows float32.",
                advice="Look for a huge number that stands for 'none', or a division by nearly "
                "zero, and clip it.",
                series=self.reads[0],
                limit=SQUARE_OVERFLOWS,
            )

    def _report(self, trend: Trend, window: Window, severity: Severity) -> None:
        if not self.is_news(severity):
            return
        title, subject = self.subject(window, trend.step)
        forecast = trend.forecast(SQUARE_OVERFLOWS, window)
        self.fire(
            trend.step,
            severity,
            title=title,
            summary=f"{subject} grew {trend.story()}. {self.consequence}"
            f"{foretell(forecast, 'its square overflows float32', window)}",
            advice=self.advice.format_map(vars(window.attempt.idioms)),
            since=trend.onset,
            series=self.reads[0],
            limit=SQUARE_OVERFLOWS,
            forecast=forecast,
        )


class ObservationScale(_InputScale):
    """An observation feature has grown by orders of magnitude."""

    name = "observation_scale"
    manual = Manual(
        "gradual",
        fires_when="`obs_abs_max` has climbed to `factor` times its early level, exponentially or "
        "without ever resetting. Other growth, or a jump, needs 10 times more and must last. "
        "One value of 1.8 × 10¹⁹ is enough",
        remedy="Normalise or clip the feature that it names",
    )
    causes = (Cause(name, Family.SCALE),)
    reads = (signals.OBS_ABS_MAX,)
    jump = 10
    consequence = "It drowns out the other features, and saturates or overflows the network."
    advice = (
        "Look for a value in the env that accumulates and is never reset. Then rescale or clip "
        "it, or {normalise_observations}."
    )
    needs = (need.points(*reads, fewest=8),)

    def subject(self, window: Window, step: int) -> tuple[str, str]:
        feature = feature_name(window, window.before(signals.OBS_LARGEST_FEATURE, step))
        if feature is None:
            return "Observations are growing out of scale", "The largest observation value"
        return f"Observation {feature} is growing out of scale", f"The size of {feature}"


class RewardScale(_InputScale):
    """Rewards have grown by orders of magnitude."""

    name = "reward_scale"
    manual = Manual(
        "gradual",
        fires_when="As `observation_scale`, for `reward_abs_max`. One jump needs 1,000 times "
        "more, since a sparse reward may be found late",
        remedy="Rescale or normalise rewards",
    )
    causes = (Cause(name, Family.SCALE),)
    reads = (signals.REWARD_ABS_MAX,)
    # A sparse reward that is found late is such a jump, and can be thousands of times a step's.
    jump = 1000
    consequence = "The value loss grows with its square, and crowds the policy out of each update."
    advice = (
        "Look for a reward that compounds, such as a profit on a growing stake. Use its logarithm "
        "or a relative change, or {normalise_rewards}."
    )
    needs = (need.points(*reads, fewest=8),)

    def subject(self, window: Window, step: int) -> tuple[str, str]:
        return "Rewards are growing out of scale", "The size of the largest reward"


def element_name(key: object, index: object) -> str:
    """As it would be written in Python: obs['pos'][2]."""
    place = ", ".join(map(str, index)) if isinstance(index, list | tuple) else ""
    return f"obs{f'[{key!r}]' if key else ''}{f'[{place}]' if place else ''}"


def feature_name(window: Window, flat_index: float | None) -> str | None:
    if flat_index is None or flat_index < 0:
        return None
    rest = int(flat_index)
    for key, shape in window.attempt.facts.observation_shapes:
        if rest < math.prod(shape):
            return element_name(key, np.unravel_index(rest, shape))
        rest -= math.prod(shape)
    return f"feature {int(flat_index)}"
