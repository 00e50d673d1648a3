from pydantic import Field

from rlvitals_server.restarts import changes, crashes
from rlvitals_server.rules.base import Rule, RuleSettings
from rlvitals_server.rules.window import Event, Window


class CrashLoopSettings(RuleSettings):
    repeats: int = Field(3, ge=2, description="Crashes of one kind that make a loop")
    progress_steps: int = Field(
        100, ge=0, description="More steps than this, and than one rollout, count as progress"
    )


class CrashLoop(Rule):
    """The same exception comes again and again, with little progress in between."""

    name = "crash_loop"
    Settings = CrashLoopSettings
    hears = ("exception", "end")
    # A script that builds a new model for each retry is looping all the same.
    spans_models = True

    def judge(self, window: Window) -> None:
        for event in window.heard(*self.hears):
            self.expire(event.step)
            if event.kind == "exception":
                self._crashed(event, window)
            elif event.data["status"] == "finished":
                self.state["streaks"] = {}
                for kind in list(self.open):
                    self.resolve(event.step, kind)
        self.expire(window.step)

    def _crashed(self, event: Event, window: Window) -> None:
        kind, updates = event.data["kind"], changes.amount(event.data, "updates")
        rollout = (window.attempt.setting("n_steps") or 0) * (window.attempt.setting("n_envs") or 1)
        little = int(max(self.settings.progress_steps, min(rollout, 2**50)))
        streaks = self.state.setdefault("streaks", {})
        count, since, last_step, last_updates = streaks.get(kind, (0, 0, event.step, None))
        gap = event.step - last_step
        # Going back to one checkpoint and dying at one spot takes many steps, and gains nothing.
        no_further = updates is not None and updates == last_updates and rollout > 0
        if not count or (gap > little and not no_further):
            count, since = 0, event.step
        streaks[kind] = [count + 1, since, event.step, updates]
        if count + 1 < self.settings.repeats:
            return
        crash = crashes.read(event.data)
        advice = "Retrying will not get past it. Stop the script and fix the cause."
        if crash.weights_finite is False:
            advice = (
                "The weights are not finite, so every retry fails. Load the last good checkpoint, "
                "or use `rlvitals.learn(model, total_timesteps)`, which rolls back by itself."
            )
        self.strike(event.step, 2 * max(little, gap, 1), kind)
        self.fire(
            event.step,
            "critical",
            key=kind,
            since=since,
            title="Training is stuck in a crash loop",
            summary=f"{crash.type} ({crash.place or 'place unknown'}) has ended {count + 1:,} "
            f"attempts within {event.step - since:,} steps, and training gets no further.",
            advice=advice,
            details={"kind": kind, "type": crash.type, "count": count + 1},
        )
