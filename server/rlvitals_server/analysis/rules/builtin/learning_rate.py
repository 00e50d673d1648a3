from rlvitals.protocol import signals
from rlvitals_server.analysis.rules.base import Manual, Rule
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.window import Window, finite
from rlvitals_server.text import number

# Overshoots matter once so many have added up to this share of the positive rates.
FEWEST_OVERSHOOTS, UNDONE_SHARE = 3, 0.1
# They are over after so many times their last interval.
OVERDUE = 3


class LearningRate(Rule):
    """The optimiser's learning rate is negative, so it climbs the loss."""

    name = "learning_rate"
    manual = Manual(
        "gradual",
        fires_when="The rate is negative. Critical, but `info` for one update after a rollout's "
        "overshoot, and a warning once 3 or more such add up to 10% of the positive rates",
        remedy="Clamp the schedule",
    )
    causes = (Cause(name, Family.SETTING),)
    reads = (signals.LEARNING_RATE, signals.LOGGED_LEARNING_RATE)

    def judge(self, window: Window) -> None:
        series, points = window.preferred(self.state, *self.reads)
        points = finite(points)
        state = self.state
        if not points.size or (not self.open and points.values.min() >= 0):
            state["forward"] = state.get("forward", 0.0) + float(points.values.sum())
            return
        end = window.attempt.planned_end
        for step, rate in zip(points.steps.tolist(), points.values.tolist(), strict=True):
            if rate >= 0:
                state["forward"] = state.get("forward", 0.0) + rate
                # A loop of `learn()` calls overshoots in each, and one note is enough for all.
                if not self.is_news("critical"):
                    self.resolve(step)
                elif not self.is_news("warning") and step > state["overdue"]:
                    self.resolve(step)
                    state.update(overshoots=0, back=0.0, forward=0.0)
                self.state.pop("since", None)
                continue
            since = self.state.setdefault("since", step)
            # The last rollout runs past total_timesteps, and a linear schedule past zero with it.
            if step == since and (end is None or step >= end):
                self._count_overshoot(step, rate, series, end)
            elif self.is_news("critical"):
                self.fire(
                    step,
                    "critical",
                    title="The learning rate is negative",
                    summary=f"It is {number(rate)}, and has been below zero since step {since:,}. "
                    "Every update now makes the loss worse on purpose.",
                    advice="Clamp the schedule with max(0.0, ...), and go back to a checkpoint "
                    "from before that step.",
                    since=since,
                    series=series,
                    limit=0.0,
                )

    def _count_overshoot(self, step: int, rate: float, series: str, end: int | None) -> None:
        state = self.state
        state["overshoots"] = state.get("overshoots", 0) + 1
        state["back"] = state.get("back", 0.0) - rate
        state["overdue"] = step + OVERDUE * (step - state.get("overshot", 0))
        state["overshot"] = step
        is_costly = state["back"] >= UNDONE_SHARE * state.get("forward", 0.0)
        if is_costly and state["overshoots"] >= FEWEST_OVERSHOOTS and self.is_news("warning"):
            self._warn_of_overshoots(step, series)
        elif self.is_news("info"):
            self._note_overshoot(step, rate, series, end)

    def _warn_of_overshoots(self, step: int, series: str) -> None:
        self.fire(
            step,
            "warning",
            title="Updates keep having a negative learning rate",
            summary=f"By step {step:,}, {self.state['overshoots']} had. Their rates came to "
            f"−{number(self.state['back'])}, against {number(self.state.get('forward', 0))} of "
            "the others, so they undid part of what is learnt.",
            advice="Clamp the schedule with max(0.0, ...). In a loop of short trainings, the last "
            "rollout of each runs past the schedule's end.",
            series=series,
            limit=0.0,
        )

    def _note_overshoot(self, step: int, rate: float, series: str, end: int | None) -> None:
        why = "This often is" if end is None else "This is"
        self.fire(
            step,
            "info",
            title="An update had a negative learning rate",
            summary=f"It was {number(rate)}. {why} the last rollout running past the end, "
            "which takes a linear schedule just below zero.",
            advice="Clamp the schedule with max(0.0, ...).",
            series=series,
            limit=0.0,
        )
