"""What the rules share that look for a fault which neither grows nor raises."""

from collections.abc import Iterator
from typing import Any

from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules.base import Rule, Severity
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.window import Window, finite

# A wait is a share of the training, which counts as no longer than this.
HORIZON_STEPS, HORIZON_STEPS_PER_ENV = 500_000, 30_000
# A rise in the reward by this share of its level may be a gain, though that is not yet clear.
HOPEFUL_SHARE = 0.3
# In a rule's state: the fault shows at the latest reading, but has not lasted long enough.
SUSPICION = "suspicion"


class QuietRule(Rule):
    def start(self, window: Window) -> int:
        return int(self.state.setdefault("start", window.attempt.first_step))

    def budget(self, window: Window) -> int | None:
        """The training's length. In a loop of calls, the end of one says nothing of it."""
        attempt, start = window.attempt, self.start(window)
        if attempt.planned_end and attempt.first_step == start:
            return None if attempt.facts.trains_in_parts else attempt.planned_end - start
        return None

    def patience(self, window: Window, share: float) -> float:
        envs = window.attempt.setting(Setting.ENVS) or 1
        horizon = max(HORIZON_STEPS, HORIZON_STEPS_PER_ENV * envs)
        return share * min(horizon, self.budget(window) or horizon)

    def readings(self, window: Window, *names: str) -> Iterator[tuple[Any, ...]]:
        """The step and the values of series that are measured together, once all have arrived."""
        self.start(window)
        waiting = self.state.setdefault("waiting", {})
        rows = dict(waiting.pop(names[0], ()))
        for column, name in enumerate(names):
            points = finite(window.points(name))
            for step, value in zip(points.steps.tolist(), points.values.tolist(), strict=True):
                rows.setdefault(step, [None] * len(names))[column] = value
        if rows and None in rows[newest := max(rows)]:
            waiting[names[0]] = [[newest, rows[newest]]]
        for step in sorted(rows):
            if None not in rows[step]:
                self.state.pop(SUSPICION, None)
                yield step, *rows[step]

    def streak(self, step: int, holds: bool, key: str = "") -> tuple[int, int]:
        """The readings in a row for which something has held, and the step before the first."""
        streaks = self.state.setdefault("streaks", {})
        count, since = streaks.get(key, (0, self.state["start"]))
        streaks[key] = [count + 1, since] if holds else [0, step]
        return streaks[key][0], streaks[key][1]

    def report(
        self, step: int, since: int, severity: Severity = "warning", key: str = "", **content: Any
    ) -> None:
        """It is seen late, so the diagnosis must know that it was there before its symptoms."""
        if self.is_news(severity, key):
            self.state.setdefault("normal_at", {})[key] = since
            self.fire(step, severity, key=key, since=since, **content)

    def report_after(
        self, window: Window, share: float, step: int, since: int, lasted: int, **content: Any
    ) -> None:
        """If it has `lasted` this share of the training. Else it is held until the next reading."""
        if lasted >= self.patience(window, share):
            self.report(step, since, **content)
        else:
            self.state.setdefault(SUSPICION, [lasted / share, step, since, content])

    def report_at_the_end(self, window: Window) -> None:
        """A training of unknown length has shown it by finishing, unless it was a mere trial."""
        if SUSPICION not in self.state or self.budget(window):
            return
        has_failed = window.standings[-1].learning in ("flat", "fallen")
        if window.has_finished and has_failed and not window.attempt.facts.trains_in_parts:
            enough_for, step, since, content = self.state[SUSPICION]
            if window.step - self.start(window) <= enough_for:
                self.report(step, since, **content)


def shows_no_gain(standing: Standing, hopeful: float = HOPEFUL_SHARE) -> bool:
    """It has not gained at any time. For a symptom that a healthy run may share."""
    if standing.learning not in ("flat", "too_early"):
        return False
    first, recent = standing.first or 0.0, standing.recent or 0.0
    return recent <= first + max(hopeful * abs(first), standing.noise)
