"""What a rule is."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from rlvitals.protocol.events import EventData
from rlvitals_server.analysis.rules.causes import Cause
from rlvitals_server.analysis.rules.need import Need
from rlvitals_server.analysis.rules.window import Window

Severity = Literal["info", "warning", "critical"]
RANK: dict[str, int] = {"info": 1, "warning": 2, "critical": 3}


@dataclass(frozen=True)
class Forecast:
    """The trend, which stood at `from_value` at `from_step`, reaches `value` at about `step`."""

    from_step: int
    from_value: float
    step: int
    value: float
    seconds: float | None


@dataclass(frozen=True)
class Finding:
    """Opens, escalates or rewords the alert (`rule`, `key`). With no severity, resolves it."""

    rule: str
    key: str
    step: int
    severity: Severity | None
    cause: str = ""
    title: str = ""
    summary: str = ""
    advice: str = ""
    since: int | None = None  # where the evidence begins
    # When it left what healthy runs do, if that was later. The diagnosis orders causes by it.
    abnormal_from: int | None = None
    series: str | None = None
    limit: float | None = None
    forecast: Forecast | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Manual:
    """A rule's row in the manual, in Markdown."""

    table: Literal["gradual", "quiet", "sudden", "setup", "crash"]
    fires_when: str
    remedy: str


class RuleSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    enabled: bool = True


class Rule:
    """Made anew for each batch, around a `state` that it changes in place and that is JSON.

    Its findings must not depend on where batches were cut. So it walks each series in order,
    carries what it needs in `state`, and looks at other series only through `Window.before`.
    The first line of its docstring describes it to users.
    """

    name: ClassVar[str]
    manual: ClassVar[Manual]
    # What it can blame, unless another rule declares that. The first is its usual one.
    causes: ClassVar[tuple[Cause, ...]] = ()
    Settings: ClassVar[type[RuleSettings]] = RuleSettings
    # It is called when one of these series or kinds of event arrives, and while an alert is open.
    reads: tuple[str, ...] = ()
    hears: ClassVar[tuple[type[EventData], ...]] = ()
    reads_everything: ClassVar[bool] = False
    # And when the run has a new `Standing`.
    follows_progress: ClassVar[bool] = False
    # The series that it looks up with `Window.before` and `Window.peak_before`.
    consults: ClassVar[tuple[str, ...]] = ()
    # What it cannot judge without. By default, a point of any series that it reads.
    needs: ClassVar[tuple[Need, ...] | None] = None
    # The least alert with which a run fails its check.
    fails_at: ClassVar[Severity] = "warning"
    # Whether its state and alerts survive a start on fresh weights.
    spans_models: ClassVar[bool] = False

    def __init__(self, settings: Any, state: dict[str, Any]) -> None:
        self.settings, self.state = settings, state
        self.open: dict[str, Severity] = state.setdefault("open", {})
        self.findings: list[Finding] = []

    def judge(self, window: Window) -> None:
        raise NotImplementedError

    def is_news(self, severity: Severity, key: str = "") -> bool:
        """Whether the alert is not yet open at `severity` or worse."""
        return RANK[severity] > RANK.get(self.open.get(key, ""), 0)

    def fire(
        self, step: int, severity: Severity, *, key: str = "", cause: str = "", **content: Any
    ) -> None:
        """`content` is the rest of a `Finding`. The cause is by default the rule's name."""
        if self.is_news(severity, key):
            self.open[key] = severity
        content["abnormal_from"] = self.state.get("normal_at", {}).get(key)
        self.findings.append(Finding(self.name, key, step, severity, cause or self.name, **content))

    def back_to_normal(self, step: int, key: str = "") -> None:
        """For a level that is well clear of the rule's threshold."""
        self.state.setdefault("normal_at", {})[key] = step
        if self.open:
            self.resolve(step, key)

    def resolve(self, step: int, key: str = "", unfounded: bool = False) -> None:
        """An `unfounded` alert stays on record, and drops out of the diagnosis."""
        if self.open.pop(key, None):
            details = {"unfounded": True} if unfounded else {}
            self.findings.append(Finding(self.name, key, step, None, details=details))

    # For faults that strike at single steps, and are over when they have stayed away long enough.

    def note_occurrence(self, step: int, quiet_steps: int, key: str = "") -> None:
        """Call just before `fire`. Each return lengthens the wait, so it cannot flap."""
        holds = self.state.setdefault("holds", {})
        last_step, wait = holds.get(key, (None, quiet_steps))
        if last_step is not None and key not in self.open:
            wait = 4 * (step - last_step)
        holds[key] = [step, max(wait, quiet_steps)]

    def resolve_if_quiet(self, step: int, only: str | None = None) -> None:
        """Resolve the alerts whose faults had stayed away for long enough before `step`."""
        for key, (last_step, wait) in self.state.get("holds", {}).items():
            if step > last_step + wait and only in (None, key):
                self.resolve(last_step + wait, key)
