"""A box of actions that the policy cannot use."""

from pydantic import Field

from rlvitals.protocol import events, signals
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, RuleSettings
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.quiet import QuietRule, shows_no_gain
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number

WAIT_SHARE = 0.25
# A box is out of reach this many σ from 0, where a new policy's actions lie.
OUT_OF_REACH = 4
_RESCALE = "Declare Box(-1, 1), and scale actions in the env."


class BoundsSettings(RuleSettings):
    half_range: float = Field(
        1000.0, gt=0, description="Half the width that is too wide for a squashed policy"
    )
    factor: float = Field(
        50.0, gt=1, description="How many times wider or narrower than σ half the box may be"
    )


class ActionBounds(QuietRule):
    """The action box has no width, or does not suit the policy's output or its noise."""

    name = "action_bounds"
    manual = Manual(
        "quiet",
        fires_when="At step 0, an action's bounds are equal, or a squashed policy's box is at "
        "least ±`half_range` wide. With no gain by 25%, half the box is `factor` times wider or "
        "narrower than σ, or the box lies 4 σ from 0",
        remedy="Declare `Box(-1, 1)`, and scale in the env",
    )
    causes = (
        Cause(name, leads_to=(Family.SCALE, Family.BAD_INPUT, Family.DYNAMICS, "env_exception")),
    )
    Settings = BoundsSettings
    reads = (signals.OBS_CHANGES,)
    hears = (events.Config, events.End)
    consults = (signals.STD_MAX,)
    needs = (need.CONTINUOUS_ACTIONS, need.ACTION_SPACE)

    def judge(self, window: Window) -> None:
        for event in window.heard(events.Config):
            self._check_box(window, event.step)
        facts = window.attempt.facts
        if facts.actions_are_squashed or not facts.action_box:
            return
        # For its steps alone: it comes once in each period.
        for step, _ in self.readings(window, signals.OBS_CHANGES):
            standing = window.standing(step)
            std = window.peak_before(signals.STD_MAX, step)
            if std and "first_std" not in self.state:
                self.state["first_std"] = std
            if standing.improving:
                self.resolve(step, "noise")
            elif std and shows_no_gain(standing):
                self._check_noise(window, step, std)
        self.report_at_the_end(window)

    def _check_box(self, window: Window, step: int) -> None:
        facts = window.attempt.facts
        empty = [index for index, (low, high) in enumerate(facts.action_box) if low == high]
        half_range = facts.action_half_range or 0
        if empty:
            self.report(
                step,
                step,
                title="An action has no range",
                summary=f"Both bounds of action {empty[0]} are "
                f"{number(facts.action_box[empty[0]][0])}, so the policy has no say in it.",
                advice="Correct `low` and `high`, or take that action out of the space.",
            )
        elif facts.actions_are_squashed and half_range >= self.settings.half_range:
            self.report(
                step,
                step,
                title="The action range is very wide",
                summary=f"The policy's output of -1 to 1 is stretched to ±{number(half_range)}, so "
                "even its first, random actions are about that large.",
                advice=f"That range may stand for no limit. {_RESCALE}",
            )
        else:
            self.resolve(step)

    def _check_noise(self, window: Window, step: int, std: float) -> None:
        """`std` is the largest so far."""
        factor, start = self.settings.factor, self.start(window)
        for index, (low, high) in enumerate(window.attempt.facts.action_box):
            if max(low, -high) > OUT_OF_REACH * std:
                fault = "Actions begin near 0, so all of them are clipped to one bound."
            elif high / 2 - low / 2 > factor * std:
                fault = "So the policy tries only a sliver of that range."
            elif 0 < high / 2 - low / 2 < self.state["first_std"] / factor:
                fault = "So nearly every action is clipped to a bound."
            else:
                continue
            self.report_after(
                window,
                WAIT_SHARE,
                step,
                start,
                step - start,
                key="noise",
                title="The policy's noise cannot explore the action box",
                summary=f"Action {index} runs from {number(low)} to {number(high)}, and σ has been "
                f"at most {number(std)}. {fault} The reward has not improved.",
                advice=f"{_RESCALE} σ should start at about 1.",
                series=signals.STD_MAX,
            )
            return
