"""Observations or rewards whose scale is wrong from the first step. Growth is `input_scale`'s."""

from statistics import median_low
from typing import ClassVar

from pydantic import Field

from rlvitals.protocol import events, signals
from rlvitals_server.analysis.rules import need, stretches
from rlvitals_server.analysis.rules.base import Manual, RuleSettings
from rlvitals_server.analysis.rules.builtin.input_scale import feature_name
from rlvitals_server.analysis.rules.quiet import SUSPICION, QuietRule, shows_no_gain
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

EARLY_STRETCHES = 8
WAIT_SHARE = 0.35
# The largest reward may be this many times what counts as small, if the usual one is small.
SPREAD = 5
RANDOM_ENTROPY, DECIDED_ENTROPY = 0.98, 0.9
# The title, the summary and the advice.
Wording = tuple[str, str, str]


class _InputSize(QuietRule):
    """Many tasks are learnt in spite of their scale, so it counts only while nothing is gained."""

    cause: ClassVar[str]
    hears = (events.End,)

    def check(self, window: Window, step: int, usual: float) -> Wording | None:
        """`usual` is the largest size in a stretch, early in the run."""
        raise NotImplementedError

    def judge(self, window: Window) -> None:
        start, early = self.start(window), self.state.setdefault("early", [])
        if self.state.get("has_learnt"):
            return
        for step, peak in stretches.peaks(self.state, window.points(self.reads[0]), window):
            standing = window.standing(step)
            if len(early) < EARLY_STRETCHES:
                early.append(peak)
                continue
            self.state.pop(SUSPICION, None)
            # To get over a bad start, and be no better than chance, is no gain.
            entropy = window.before(signals.ENTROPY_SHARE, step) or 0
            is_random = entropy >= RANDOM_ENTROPY
            if standing.improving and entropy < DECIDED_ENTROPY:
                self.state["has_learnt"] = True
                self.resolve(step)
                return
            if (shows_no_gain(standing) or (standing.improving and is_random)) and (
                found := self.check(window, step, median_low(early))
            ):
                title, summary, advice = found
                outcome = (
                    "policy is still random after" if is_random else "reward has not improved in"
                )
                self.report_after(
                    window,
                    WAIT_SHARE,
                    step,
                    start,
                    step - start,
                    cause=self.cause,
                    title=title,
                    summary=f"{summary} The {outcome} {step - start:,} steps.",
                    advice=advice,
                    series=self.reads[0],
                )
        self.report_at_the_end(window)


class ObservationSettings(RuleSettings):
    large: float = Field(100.0, gt=0, description="The usual size from which they are too large")
    small: float = Field(0.02, gt=0, description="The size below which they are too small")


class ObservationSize(_InputSize):
    """Observations have been far too large or too small from the start, and nothing is learnt."""

    name, cause = "observation_size", "observation_scale"
    manual = Manual(
        "quiet",
        fires_when="With no gain by 35%, or a policy that is still uniform, observations were "
        "above `large` from the start and the policy does not scale them, or were never above "
        "`small`. The cause is `observation_scale`",
        remedy="Scale them to about 1",
    )
    Settings = ObservationSettings
    reads = (signals.OBS_ABS_MAX,)
    consults = (
        signals.OBS_ABS_MAX,
        signals.OBS_LARGEST_FEATURE,
        signals.OBS_CHANGES,
        signals.START_CHANGES,
        signals.FEATURE_ABS_MAX,
        signals.FEATURE_SPREAD,
        signals.HIDDEN_INACTIVE,
        signals.ENTROPY_SHARE,
    )
    needs = (need.points(*reads), need.reward_curve)

    def check(self, window: Window, step: int, usual: float) -> Wording | None:
        advice = f"Scale them to about 1, or {window.attempt.idioms.normalise_observations}."
        if usual >= self.settings.large:
            # The policy may scale them itself.
            features = window.before(signals.FEATURE_ABS_MAX, step)
            inactive = window.before(signals.HIDDEN_INACTIVE, step) or 0
            is_scaled = features is not None and features < self.settings.large / 4
            if (is_scaled or window.attempt.facts.has_normalising_layer) and inactive < 0.5:
                return None
            name = feature_name(window, window.before(signals.OBS_LARGEST_FEATURE, step))
            summary = f"The size of {name or 'the largest value'} has been about {number(usual)}"
            summary += " from the start, where a network expects about 1."
            if inactive >= 0.5:
                summary += f" {inactive:.0%} of the last hidden layer is dead or saturated."
            return "Observations are far too large", summary, advice

        changes = [
            window.peak_before(n, step) for n in (signals.OBS_CHANGES, signals.START_CHANGES)
        ]
        if changes[0] is not None and not any(changes):  # `constant_observation`
            return None
        size = window.peak_before(signals.OBS_ABS_MAX, step) or 0
        spread, small = window.peak_before(signals.FEATURE_SPREAD, step), self.settings.small
        if 0 < size < small and (spread is None or spread < 2 * small):
            summary = f"No value has been larger than {number(size)}"
        elif spread and spread < small / 20:
            summary = f"No feature has varied by more than {number(spread)}"
        else:
            return None
        return (
            "Observations are far too small",
            f"{summary}, so all states look alike to the network.",
            f"Look for a division that is done twice, such as by 255. {advice}",
        )


class RewardSettings(RuleSettings):
    large: float = Field(1000.0, gt=0, description="The usual size from which they are too large")
    small: float = Field(0.001, gt=0, description="The size below which they are too small")


class RewardSize(_InputSize):
    """Rewards have been far too large or too small from the start, and nothing is learnt."""

    name, cause = "reward_size", "reward_scale"
    manual = Manual(
        "quiet",
        fires_when="As `observation_size`, for rewards. Large ones pass if explained variance is "
        "0.1 or more. The cause is `reward_scale`",
        remedy="Scale them to about 1",
    )
    Settings = RewardSettings
    reads = (signals.REWARD_ABS_MAX,)
    consults = (signals.REWARD_ABS_MAX, signals.EXPLAINED_VARIANCE, signals.ENTROPY_SHARE)
    needs = (need.points(*reads), need.reward_curve)

    def check(self, window: Window, step: int, usual: float) -> Wording | None:
        advice = f"Scale them to about 1, or {window.attempt.idioms.normalise_rewards}."
        explained = window.before(signals.EXPLAINED_VARIANCE, step)
        if usual >= self.settings.large and (explained or 0) < 0.1:
            critic = (
                "" if explained is None else " The critic explains next to none of the returns."
            )
            summary = f"Their size has been about {number(usual)} from the start.{critic}"
            return "Rewards are far too large", summary, advice
        # Explained variance says nothing here: such returns are mostly the critic's own estimates.
        size, small = window.peak_before(signals.REWARD_ABS_MAX, step) or 0, self.settings.small
        if 0 < size < (SPREAD * small if 0 < usual < small else small):
            return "Rewards are far too small", f"None has been larger than {number(size)}.", advice
        return None
