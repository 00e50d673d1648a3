from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic import Field

from rlvitals.protocol import events
from rlvitals.protocol.events import NormaliserState, Snapshot
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.restarts import boundary
from rlvitals_server.analysis.restarts.changes import explores_more, weights_origin
from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import Manual, Rule, RuleSettings, Severity
from rlvitals_server.analysis.rules.causes import Cause, Family
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.analysis.setup import Setup
from rlvitals_server.text import number

_RESTORE = "Save what was lost with each checkpoint, and restore it when you resume."


@dataclass(frozen=True)
class _Loss:
    field: str
    title: str
    summary: str
    fix: str
    severity: Severity = "warning"


class StateLostSettings(RuleSettings):
    quiet_steps: int = Field(50_000, ge=1, description="Steps after which it is resolved")


class StateLost(Rule):
    """A restart lost some of the state that the trainer reports, such as its optimiser's."""

    name = "state_lost"
    manual = Manual(
        "crash",
        fires_when="A restart lost [something that it needs](restarts.md#rules)",
        remedy="The alert has the line that fixes it",
    )
    causes = (Cause(name, Family.AFTERMATH),)
    Settings = StateLostSettings
    hears = (events.State,)
    needs = (
        need.applies_unless(lambda run: not run.attempt.first_step, "The run has not restarted."),
        need.blind_unless(
            lambda run: run.attempt.sent_state, "The trainer does not report its state."
        ),
    )

    def judge(self, window: Window) -> None:
        for event in window.heard(events.State):
            if window.previous is None or event.data.at == "latest":
                continue
            self.resolve_if_quiet(event.step)
            ending, before = window.previous.ending, window.previous.state
            if boundary.undisturbed(ending, before, window.attempt.start_state):
                continue
            # Another kind of trainer, as one that cloned the policy, has no optimiser to pass on.
            if window.previous.source != window.attempt.source:
                before = replace(before, optimizer=None)
            # A loop that goes on to a new optimiser, as for a population's clones, means to.
            goes_on = ending == "finished" and window.previous.is_same_process
            is_meant = goes_on and window.attempt.facts.is_own_loop
            for loss in _losses(ending, before, event.data, window.attempt):
                self.note_occurrence(event.step, self.settings.quiet_steps, loss.field)
                self.fire(
                    event.step,
                    "info" if is_meant else loss.severity,
                    key=loss.field,
                    since=window.attempt.first_step,
                    title=loss.title,
                    summary=loss.summary,
                    advice=f"When you resume, use `{loss.fix}`." if loss.fix else _RESTORE,
                    details={"field": loss.field, "fix": loss.fix},
                )
        self.resolve_if_quiet(window.step)


def _losses(ending: str, before: Snapshot, told: events.State, attempt: Setup) -> Iterator[_Loss]:
    algorithm = str(attempt.config.algorithm)
    algorithm = algorithm if algorithm.isidentifier() and algorithm != "None" else "Algorithm"
    load = attempt.idioms.load.format(algorithm=algorithm)
    if weights_origin(before, attempt.start_state) == "fresh":
        # A new model has none of the old one's state, and saying so once is enough.
        if told.at == "start" and before.weights and before.weights.updates:
            yield _Loss(
                "weights",
                "Training started over on fresh weights",
                f"The last attempt ended as {ending} with trained weights, and this one does not "
                "build on them. If that was meant, another name makes it a new run.",
                load,
                "info" if ending == "finished" else "warning",
            )
    elif told.at == "start":
        yield from _lost_stores(before, told.state, attempt, load)
    else:
        yield from _restarted_schedules(before, told, attempt, algorithm)


def _lost_stores(before: Snapshot, after: Snapshot, attempt: Setup, load: str) -> Iterator[_Loss]:
    had, has = before.replay_buffer, after.replay_buffer
    warm_up, counter = attempt.setting(Setting.WARM_UP) or 0, attempt.start_counter
    # An earlier checkpoint's own buffer is smaller too, and nothing is wrong with that.
    if had and has is not None and has < had / 2 and (not has or has < counter / 2):
        yield _Loss(
            "replay_buffer",
            "The replay buffer was lost at the restart",
            f"It held {had:,.0f} transitions and now holds {has:,.0f}, so the next updates will "
            f"overfit to a few new ones. {attempt.idioms.save_replay_buffer}",
            attempt.idioms.load_replay_buffer,
        )
    if has is not None and not counter and (before.step or 0) > warm_up >= 1000:
        yield _Loss(
            "step",
            "The random warm-up is running again",
            f"The step counter was reset, so the trained policy takes {warm_up:,.0f} random "
            f"actions (`{attempt.name_of(Setting.WARM_UP)}`) before it learns again.",
            attempt.idioms.keep_counter,
        )
    old, new = (state.vec_normalize or NormaliserState() for state in (before, after))
    seen, name = old.count or 0, attempt.idioms.normaliser
    # A loop's may have moved to where it is not seen, such as into its workers.
    is_seen = after.vec_normalize or not attempt.facts.is_own_loop
    if is_seen and seen > 10 * (old.initial or 1) and (new.count or 0) <= new.initial:
        now = "start from nothing" if after.vec_normalize else "are gone, with the wrapper"
        yield _Loss(
            "vec_normalize",
            f"The {name} statistics were lost at the restart",
            f"They rested on {seen:,.0f} samples and {now}, so the policy sees inputs or rewards "
            f"on another scale than it learnt. {attempt.idioms.save_normaliser}",
            attempt.idioms.load_normaliser,
        )
    steps = before.optimizer and before.optimizer.steps
    if steps and after.optimizer and after.optimizer.steps == 0:
        yield _Loss(
            "optimizer",
            "The optimiser's state was lost at the restart",
            f"The weights are trained, but the moments from {steps:,.0f} gradient steps are gone, "
            "so the first updates will be full-sized in every weight.",
            load,
        )
    was, is_now = before.ent_coef, after.ent_coef
    if was and is_now and is_now > 3 * was and after.ent_coef_fresh:
        yield _Loss(
            "ent_coef",
            "The entropy coefficient started over",
            f"It had been tuned to {number(was)} and is back at {number(is_now)}, so the policy "
            "will be pushed towards random actions.",
            load,
        )


def _restarted_schedules(
    before: Snapshot, told: events.State, attempt: Setup, algorithm: str
) -> Iterator[_Loss]:
    after, loaded = told.state, told.loaded
    was_reset = not attempt.start_counter
    # After a rewind, a schedule is rightly back where it stood at that checkpoint.
    rewound = 0 < attempt.start_counter < (before.step or 0)
    why = "the step counter was reset" if was_reset else "the schedule spans the new total"
    old, new = before.exploration_rate, after.exploration_rate
    old = loaded if rewound and loaded is not None else old
    if old is not None and new is not None and explores_more(old, new):
        yield _Loss(
            "exploration_rate",
            "Exploration started over at the restart",
            f"Epsilon went from {number(old)} to {number(new)}, because {why}. Rewards will drop "
            "while the policy acts at random.",
            attempt.idioms.keep_counter
            if was_reset
            else attempt.idioms.load_exploration.format(algorithm=algorithm, rate=f"{old:.3g}"),
        )
    old, new = before.learning_rate, after.learning_rate
    scheduled = attempt.setting(Setting.LEARNING_RATE) is None
    if scheduled and not rewound and old is not None and new and new > 1.25 * max(old, 0):
        yield _Loss(
            "learning_rate",
            "The learning-rate schedule started over" if was_reset else "The learning rate rose",
            f"It went from {number(old)} to {number(new)}, because {why}.",
            attempt.idioms.keep_counter,
            "warning" if was_reset else "info",
        )
