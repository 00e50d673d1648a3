from dataclasses import asdict

from pydantic import Field

from rlvitals.protocol import events
from rlvitals_server.analysis.errors import crashes
from rlvitals_server.analysis.events import Event
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.window import Window


class ExceptionSettings(RuleSettings):
    quiet_steps: int = Field(10_000, ge=1, description="Steps without it until it is resolved")


class Crashed(Rule):
    """An exception ended the training, even if the script caught it and carried on."""

    name = "exception"
    manual = Manual(
        "crash",
        fires_when="An exception ends an attempt. It is critical, or a warning if "
        "`rlvitals.learn` carries on. The cause is `env_exception`, `worker_died`, `exception`, "
        "or that of a [known error](errors.md)",
        remedy="Begin at the first cause, which may be an earlier alert",
    )
    causes = (
        Cause(name, Family.CRASH),
        # What a worker died of comes first, though the trainer may notice the pipe sooner.
        Cause("worker_died", Family.CRASH, follows=("missing_main_guard", "env_exception"), turn=1),
    )
    Settings = ExceptionSettings
    hears = (events.Crash, events.End)
    needs = (need.LIVE,)

    def judge(self, window: Window) -> None:
        for event in window.events:
            if isinstance(event.data, self.hears):
                self.resolve_if_quiet(event.step)
            if isinstance(event.data, events.Crash):
                self._crashed(event, window)
            elif isinstance(event.data, events.End) and event.data.status == "finished":
                self._finished(event.step)
        self.resolve_if_quiet(window.step)

    def _finished(self, step: int) -> None:
        """Once only for each kind, or a loop of short `learn()` calls would make it flap."""
        forgiven = self.state.setdefault("forgiven", [])
        for kind in [kind for kind in self.open if kind not in forgiven]:
            forgiven.append(kind)
            self.resolve(step, kind)

    def _crashed(self, event: Event[events.Crash], window: Window) -> None:
        crash = event.data
        kind, meaning = crashes.fingerprint(crash), crashes.meaning(crash, window.attempt.idioms)
        counts = self.state.setdefault("counts", {})
        counts[kind] = counts.get(kind, 0) + 1 + crash.unrecorded
        # Later ones of its kind may come without files, and the alert should go on naming them.
        recordings = self.state.setdefault("recordings", {})
        recording = recordings[kind] = crash.recording or recordings.get(kind, {})
        sentences = [*map(crashes.worker_fate, crash.workers[:5])]
        if not crash.workers:
            message = crashes.first_line(crash.message).rstrip(":").removesuffix(".")
            said = f"{crash.type}: {message}" if message else crash.type
            in_env = "" if crash.env_index is None else f", in env {crash.env_index}"
            sentences.append(f"{said} ({crash.place or 'place unknown'}{in_env}).")
        if counts[kind] > 1:
            sentences.append(f"This has happened {counts[kind]:,} times.")
        if meaning.explanation:
            sentences.append(meaning.explanation)
        if crash.weights_finite is not None:
            sentences.append(f"The weights are {'' if crash.weights_finite else 'not '}finite.")
        if recording:
            saved = "; ".join(f"{label} at {path}" for label, path in recording.items())
            sentences.append(f"Saved on the trainer's disk: {saved}.")
        if crash.recovering:
            sentences.append("`rlvitals.learn` is carrying on.")
        if crash.survived:
            sentences.append("The trainer goes on without the data that it was collecting.")
        is_borne = crash.recovering or (crash.survived and crash.phase == "env")
        self.state.setdefault("causes", {})[kind] = meaning.cause
        self.note_occurrence(event.step, self.settings.quiet_steps, kind)
        self.fire(
            event.step,
            "warning" if is_borne else "critical",
            key=kind,
            cause=meaning.cause,
            title=meaning.title,
            summary=" ".join(sentences),
            advice=meaning.advice,
            details={
                "kind": kind,
                "type": crash.type,
                "phase": crash.phase,
                "count": counts[kind],
                **({"workers": [*map(asdict, crash.workers)]} if crash.workers else {}),
                **({"recording": recording} if recording else {}),
            },
        )
