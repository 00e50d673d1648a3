from typing import Any

from pydantic import Field

from rlvitals.protocol import events
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.errors import crashes
from rlvitals_server.analysis.events import Event
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.window import Window

BAD_LUCK = 0.125


class CrashLoopSettings(RuleSettings):
    repeats: int = Field(3, ge=2, description="Crashes of one kind that make a loop")
    progress_steps: int = Field(
        100, ge=0, description="Up to this many steps between two are no progress"
    )


class CrashLoop(Rule):
    """The same exception comes again and again, with little progress in between."""

    name = "crash_loop"
    manual = Manual(
        "crash",
        fires_when="One kind of exception returns with no update or hardly a step in between",
        remedy="Stop retrying, and mend the fault or load a checkpoint",
    )
    causes = (Cause(name, Family.AFTERMATH),)
    Settings = CrashLoopSettings
    hears = (events.Crash, events.End)
    # A script that builds a new model for each retry is looping all the same.
    spans_models = True
    needs = (need.LIVE,)

    def judge(self, window: Window) -> None:
        for event in window.events:
            if isinstance(event.data, self.hears):
                self.resolve_if_quiet(event.step)
            if isinstance(event.data, events.Crash):
                self._crashed(event, window)
            elif isinstance(event.data, events.End) and event.data.status == "finished":
                self.state["streaks"] = {}
                for kind in list(self.open):
                    self.resolve(event.step, kind)
        self.resolve_if_quiet(window.step)

    def _crashed(self, event: Event[events.Crash], window: Window) -> None:
        crash = event.data
        kind, updates = crashes.fingerprint(crash), crash.updates
        streaks = self.state.setdefault("streaks", {})
        streak = streaks.get(kind)
        gap = event.step - streak["step"] if streak else event.step - window.attempt.first_step
        weight = streak and self._weight(event, gap, streak, window)
        if not weight:
            streak, weight = {"count": 0, "score": 0.0, "since": event.step, "envs": []}, 1.0
        # Envs that wear out at one age fail one after another, and then all is well again.
        env, envs = crash.env_index, streak["envs"]
        if env is not None and env not in envs:
            weight, envs = 0 if envs else weight, [*envs, env]
        count, since = streak["count"] + 1 + crash.unrecorded, streak["since"]
        latest = {"step": event.step, "gap": gap, "updates": updates, "envs": envs}
        streaks[kind] = {
            **latest,
            "count": count,
            "since": since,
            "score": streak["score"] + weight,
        }
        if streaks[kind]["score"] < self.settings.repeats:
            return
        advice = "Retrying will not get past it. Stop the script and fix the cause."
        if crash.weights_finite is False:
            roll_back = window.attempt.idioms.roll_back
            advice = f"The weights are not finite, so every retry fails. {roll_back}"
        fate = f"been raised {count:,} times" if crash.survived else f"ended {count:,} attempts"
        self.note_occurrence(event.step, 2 * max(self.settings.progress_steps, gap, 1), kind)
        self.fire(
            event.step,
            "critical",
            key=kind,
            since=since,
            title="Training is stuck in a crash loop",
            summary=f"{crash.type} ({crash.place or 'place unknown'}) has {fate} within "
            f"{event.step - since:,} steps, and training gets no further.",
            advice=advice,
            details={"kind": kind, "type": crash.type, "count": count},
        )

    def _weight(
        self, event: Event[events.Crash], gap: int, last: dict[str, Any], window: Window
    ) -> float:
        """How much this repeat says that training is stuck: 0 if it has made progress."""
        if event.data.survived and event.data.phase == "env":
            # A failure voids the steps since the last, so chance alone puts several at one step.
            return BAD_LUCK if gap <= self.settings.progress_steps else 0
        if gap <= self.settings.progress_steps:
            return 1
        rollout = window.attempt.rollout_steps()
        # Going back to one checkpoint and dying at one spot takes many steps, and gains nothing.
        no_update = last["updates"] is not None and last["updates"] == event.data.updates
        if not last["updates"] and window.attempt.setting(Setting.WARM_UP):
            no_update = False  # still filling its replay buffer
        if not no_update and (gap > rollout or event.data.phase != "update"):
            return 0
        # An env that fails at random will now and then break a few rollouts in a row.
        by_chance = event.data.phase == "env" and gap != last["gap"]
        return BAD_LUCK if by_chance else 1
