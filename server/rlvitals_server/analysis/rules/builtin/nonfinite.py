"""NaN and infinity, wherever they first appear."""

import math
import re
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from pydantic import Field

from rlvitals.protocol import events, signals, wire
from rlvitals_server.analysis.events import read
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.builtin.input_scale import element_name
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.text import number, sentences

Description = TypeVar("Description", bound=events.EventData)


class QuietSettings(RuleSettings):
    quiet_steps: int = Field(5000, ge=1, description="Steps without it until it is resolved")


class CountedFault(Rule, Generic[Description]):
    """A fault that a series shows at single steps, and that an event at that step describes."""

    Settings = QuietSettings

    def is_faulty(self, values: Any) -> Any:
        return values > 0

    def describes(self, data: Description) -> bool:
        return True

    def content(self, step: int, count: float, data: Description, window: Window) -> dict[str, Any]:
        """The title, summary and advice. `data` is blank if no event described it."""
        raise NotImplementedError

    def judge(self, window: Window) -> None:
        described = self.state.get("described", [])
        kind: Any = self.hears[0]
        heard = [event for event in window.heard(kind) if self.describes(event.data)]
        described += [[event.step, wire.plain(event.data)] for event in heard]
        points, wait = window.points(self.reads[0]), self.settings.quiet_steps
        for index in self.is_faulty(points.values).nonzero()[0].tolist():
            step = points.steps.item(index)
            if index:
                self.resolve_if_quiet(points.steps.item(index - 1))
            self.note_occurrence(step, wait)
            if not self.open:
                # A writer's point that came behind another's is at a later step than its event.
                earlier = [each for each in described if each[0] <= step]
                details = max(earlier, key=lambda each: each[0])[1] if earlier else {}
                data = read(kind, details)
                content = self.content(step, points.values.item(index), data, window)
                content["details"] = {**details, **content.get("details", {})}
                if saved := getattr(data, "recording", None):
                    files = "; ".join(f"{label} at {path}" for label, path in saved.items())
                    content["summary"] += f" Saved on the trainer's disk: {files}."
                self.fire(step, "critical", series=self.reads[0], **content)
        # Only a clean measurement shows that it is over.
        if points.size:
            self.resolve_if_quiet(points.steps.item(-1))
        self.state["described"] = described[-1:]


class _Nonfinite(CountedFault[events.Nonfinite]):
    hears = (events.Nonfinite,)
    what: ClassVar[str]

    def describes(self, data: events.Nonfinite) -> bool:
        return data.what == self.what


def _values(count: float) -> str:
    return "1 value is" if count == 1 else f"{count:,.0f} values are"


class _NonfiniteInput(_Nonfinite):
    def content(
        self, step: int, count: float, data: events.Nonfinite, window: Window
    ) -> dict[str, Any]:
        title = f"The env returned a non-finite {self.what}"
        summary = f"{_values(count)} NaN or infinite."
        idioms = window.attempt.idioms
        advice = sentences(
            "Find the division by zero, logarithm or overflow in the env that produces it.",
            idioms.stop_at_nan,
        )
        if data.value is not None:
            where = "" if data.env is None else f" in env {data.env}"
            place = element_name(data.key, data.index)
            after = "" if data.action is None else f", after action {_action(data.action)}"
            summary = (
                f"{place if self.what == 'observation' else 'The reward'} is "
                f"{data.value}{where}{after}."
            )
        summary += " One such value is enough to turn every weight into NaN."
        if data.from_normaliser:
            title = f"The {idioms.normaliser} statistics make the {self.what} non-finite"
            advice = (
                f"The env's own values are finite. Load earlier {idioms.normaliser} statistics."
            )
        elif data.normalised:
            summary += (
                f" The {idioms.normaliser} statistics never recover from it, so do not save them."
            )
        # With a replay buffer it can lie there for a long time before it is sampled.
        details = {"may_lie_dormant": not window.attempt.facts.on_policy}
        return {"title": title, "summary": summary, "advice": advice, "details": details}


def _action(action: Any) -> str:
    if isinstance(action, list):
        return f"[{', '.join(map(_action, action[:8]))}{', ...' if action[8:] else ''}]"
    return number(action) if isinstance(action, float) else str(action)[:200]


class NonfiniteObservation(_NonfiniteInput):
    """The env returned NaN or infinity in an observation."""

    name, what, reads = "nonfinite_observation", "observation", (signals.NONFINITE_OBS,)
    manual = Manual(
        "sudden",
        fires_when="The env returns an observation with NaN or infinity. It names the env, key, "
        "element and the action before",
        remedy="Find the division, logarithm or overflow in the env",
    )
    causes = (Cause(name, Family.BAD_INPUT),)


class NonfiniteReward(_NonfiniteInput):
    """The env returned NaN or infinity as a reward."""

    name, what, reads = "nonfinite_reward", "reward", (signals.NONFINITE_REWARD,)
    manual = Manual(
        "sudden",
        fires_when="The env returns a reward of NaN or infinity. It names the env and the action "
        "before",
        remedy="Find the division, logarithm or overflow in the env",
    )
    causes = (Cause(name, Family.BAD_INPUT),)


_INPUTS = (signals.NONFINITE_OBS, signals.NONFINITE_REWARD)


def _note_bad_input(state: dict[str, Any], window: Window) -> None:
    """One at the same step is only sure to be known through its event."""
    for event in window.heard(events.Nonfinite):
        if event.data.what in ("observation", "reward"):
            state.setdefault("bad_input_at", event.step)


class _NonfiniteInside(_Nonfinite):
    consults = (*_INPUTS, signals.GRAD_NORM)
    title: ClassVar[str]
    consequence: ClassVar[str]

    def consequence_in(self, window: Window) -> str:
        return self.consequence

    def judge(self, window: Window) -> None:
        _note_bad_input(self.state, window)
        super().judge(window)

    def content(
        self, step: int, count: float, data: events.Nonfinite, window: Window
    ) -> dict[str, Any]:
        layer = f", the first of them in {data.layer}" if data.layer else ""
        bad_inputs = [window.peak_before(name, step) for name in _INPUTS]
        inputs = ""
        has_bad_input = any(bad_inputs) or self.state.get("bad_input_at", step + 1) <= step
        if has_bad_input:
            inputs = " The env had returned a non-finite value before."
        elif None not in bad_inputs:
            inputs = " Observations and rewards were all finite until then."
        values = _values(count)
        if data.counts_tensors:
            values = f"Values in {count:,.0f} {'tensor' if count == 1 else 'tensors'} are"
        advice = (
            "Mend what went wrong first, and restart from a checkpoint from before it. If nothing "
            "came before this, lower the learning rate, and look for a logarithm, square root, "
            "division, or a mask's -inf times 0 in your own layers or losses."
        )
        is_first = self.what == "gradient" and window.before(signals.GRAD_NORM, step) is None
        if is_first and window.attempt.facts.is_own_loop and not has_bad_input:
            advice = (
                "This is the first update, so look first for a logarithm or square root of 0 or "
                "less in your own layers or losses, and for a division by a spread that is 0. "
                "Then lower the learning rate."
            )
        return {
            "title": self.title,
            "summary": f"{values} NaN or infinite{layer}.{inputs} {self.consequence_in(window)}",
            "advice": advice,
        }


class NonfiniteGradient(_NonfiniteInside):
    """A gradient has NaN or infinite elements, before clipping."""

    name, what, reads = "nonfinite_gradient", "gradient", (signals.NONFINITE_GRAD,)
    manual = Manual(
        "sudden",
        fires_when="A gradient is not finite. It names the layer, and says whether the inputs "
        "were finite",
        remedy="Mend the first cause, and go back to a checkpoint",
    )
    causes = (Cause(name, Family.NONFINITE),)
    title = "The gradient is not finite"
    consequence = "If the optimiser applies it, the weights are lost."

    def consequence_in(self, window: Window) -> str:
        if window.attempt.facts.zeroes_nan_gradients:
            return "The trainer puts zeros in place of NaN and goes on, but learns nothing there."
        return self.consequence


class NonfiniteWeights(_NonfiniteInside):
    """The network's weights have NaN or infinite elements."""

    name, what, reads = "nonfinite_weights", "weights", (signals.NONFINITE_WEIGHTS,)
    manual = Manual(
        "sudden",
        fires_when="A weight is not finite. It names the layer, and says whether the inputs were "
        "finite",
        remedy="Mend the first cause, and go back to a checkpoint",
    )
    causes = (Cause(name, Family.NONFINITE, turn=2),)
    title = "The weights are not finite"
    consequence = "They cannot recover, and any checkpoint saved from now on is useless."


class NonfiniteLogits(_NonfiniteInside):
    """The policy's logits, means or σ are NaN or infinite."""

    name, what, reads = "nonfinite_logits", "logits", (signals.NONFINITE_LOGITS,)
    manual = Manual(
        "sudden",
        fires_when="The policy's output is not finite. It says whether the inputs were",
        remedy="Mend the first cause, and go back to a checkpoint",
    )
    causes = (Cause(name, Family.NONFINITE, turn=3),)
    title = "The policy's output is not finite"
    consequence = "No action can be sampled from it."
    needs = (
        need.probed_alone(signals.NONFINITE_LOGITS, "The policy has no logits or σ."),
        need.points(*reads),
    )


# Where a NaN is a fault. Elsewhere it is often just a mean over nothing.
_VITAL = re.compile(r"loss|(?<![a-z])kl(?![a-z])|grad\w*norm|logit_m|^train/std$", re.IGNORECASE)
# An env has losses of its own, and mixed precision logs the norm of each step that it skips.
_INCIDENTAL = re.compile(
    r"^(?:eval|env|rollout|episode|charts|stats|test|val)\w*/|loss_?(?:ratio|rate|count)"
    r"|^(?!vitals/).*grad\w*norm",
    re.IGNORECASE,
)
# A bad input has an alert of its own, even where the networks have no probe.
_OF_INPUTS = re.compile(r"vitals/\w*(?:obs|reward)")


class NonfiniteMetric(Rule):
    """A logged series is NaN or infinite. That is `info`, unless it is a loss, a KL or the like."""

    name = "nonfinite_metric"
    manual = Manual(
        "sudden",
        fires_when="A logged training loss, KL, logit, σ or `vitals/grad_norm` is not finite. The "
        "cause is `nonfinite_loss`, `nonfinite_gradient` or `nonfinite_logits`. Any other series "
        "gives `info`",
        remedy="Mend the first cause, and go back to a checkpoint",
    )
    causes = (
        Cause(name),
        Cause("nonfinite_loss", Family.NONFINITE, turn=1),
    )
    Settings = QuietSettings
    reads_everything = True
    hears = (events.Nonfinite,)
    needs = (need.blind_unless(lambda run: run.points, "The run has sent no points."),)

    def judge(self, window: Window) -> None:
        _note_bad_input(self.state, window)
        # One alert for all vital series and one for the rest, since they go bad together.
        found: dict[str, list[tuple[int, str, float]]] = {"vital": [], "other": []}
        for name, points in window.series.items():
            if self._is_ours_to_judge(name, window) and not math.isfinite(
                np.add.reduce(points.values)
            ):
                bad = ~np.isfinite(points.values)
                pairs = zip(points.steps[bad].tolist(), points.values[bad].tolist(), strict=True)
                key = "vital" if _VITAL.search(name) and not _INCIDENTAL.search(name) else "other"
                found[key] += [(step, name, value) for step, value in pairs]
        for key, faults in found.items():
            for step, name, value in sorted(faults, key=lambda fault: fault[:2]):
                if _OF_INPUTS.match(name) and self.state.get("bad_input_at", math.inf) <= step:
                    continue
                self._resolve_if_seen_clean(key, step, window)
                self.note_occurrence(step, self.settings.quiet_steps, key)
                if key not in self.open:
                    self._report(step, name, value, key)
            self._resolve_if_seen_clean(key, window.step + 1, window)

    def _resolve_if_seen_clean(self, key: str, before: int, window: Window) -> None:
        """A series may be logged less often than `quiet_steps`, so silence proves nothing."""
        if key in self.open:
            steps = window.points(self.state["culprits"][key]).between(0, before - 1).steps
            if len(steps):
                self.resolve_if_quiet(steps.item(-1), key)

    def _is_ours_to_judge(self, name: str, window: Window) -> bool:
        if name == signals.EXPLAINED_VARIANCE:  # NaN whenever all returns are equal
            return False
        # Probes count their own, and say more about them.
        return not (window.attempt.facts.counts_nonfinite and name.startswith("vitals/"))

    def _report(self, step: int, name: str, value: float, key: str) -> None:
        self.state.setdefault("culprits", {})[key] = name
        severity: Severity = "critical" if key == "vital" else "info"
        cause = "nonfinite_loss" if key == "vital" else "nonfinite_metric"
        if key == "vital" and "loss" not in name.lower():
            if "grad" in name.lower():
                cause = "nonfinite_gradient"
            elif "logit" in name or name == signals.LOGGED_STD:
                cause = "nonfinite_logits"
        summary, advice = "This is often only a mean over no episodes.", "Check how it is computed."
        if key == "vital":
            summary = "When that reaches the optimiser, the weights become NaN."
            advice = (
                "Look for NaN or huge values in observations and rewards just before this step, "
                "and restart from a checkpoint from before it."
            )
        self.fire(
            step,
            severity,
            key=key,
            cause=cause,
            title=f"{name} is {number(value)}",
            summary=summary,
            advice=advice,
            series=name,
        )
