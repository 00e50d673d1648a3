"""What the list of runs shows of the latest attempt."""

from typing import Any

from rlvitals.protocol import signals, wire
from rlvitals_server.analysis.restarts.changes import weights_origin
from rlvitals_server.store import parents
from rlvitals_server.store.tables import Attempt, Run

PACE_SECONDS = 30.0


def update(run: Run, attempt: Attempt, blocks: list[wire.Block]) -> None:
    overview, config = dict(run.overview), attempt.config
    overview.update({key: config[key] for key in ("algorithm", "env") if config.get(key)})
    if evaluated := run.latest.get(signals.EVAL_REWARD_MEAN):
        overview["evaluation_reward"] = evaluated[1]
    overview["source"], overview["total_steps"] = attempt.source, None
    total = config.get("total_steps")
    ends = isinstance(total, int | float) and 0 < total < wire.MAX_STEP
    if total and ends and attempt.start_counter is not None and not _is_vague(attempt, total):
        overview["total_steps"] = attempt.first_step + int(total) - attempt.start_counter
    clock = next((block for block in blocks if signals.WALL_TIME in block.columns), None)
    _update_pace(overview, attempt, clock)
    run.overview = overview


def _is_vague(attempt: Attempt, total: float) -> bool:
    """Whether the total may or may not include the steps before a restart."""
    if not (attempt.start_counter or 0) < attempt.first_step < total:
        return False
    setup = attempt.setup()
    return setup.facts.hides_its_counter and not setup.is_untrained


def note_labels(run: Run, attempt: Attempt) -> None:
    config = attempt.setup().config
    labels = {"seed": config.seed, "tags": config.tags, "trial": config.trial}
    run.overview = {**run.overview, **{k: v for k, v in labels.items() if v is not None}}


def note_origin(run: Run, previous: Attempt | None, attempt: Attempt) -> None:
    """The weights by which its parent is found."""
    origin = previous and weights_origin(previous.last_snapshot(), attempt.setup().start_state)
    if previous is None or origin in ("fresh", "other"):
        run.overview = {**run.overview, "started_from": parents.first_key(attempt)}


def _update_pace(overview: dict[str, Any], attempt: Attempt, clock: wire.Block | None) -> None:
    """Over the last half minute or more, which evens out rollouts and updates."""
    here = [attempt.last_step, attempt.last_seen]
    marks = overview.get("pace_marks")
    if clock and marks and marks[0][0] == attempt.first_step:  # a log may begin far above that
        marks = [[clock.steps.item(0), clock.columns[signals.WALL_TIME].item(0)]]
    if not marks or marks[0][1] < attempt.started or marks[0][0] < attempt.first_step:
        marks = [here]
    elif here[1] - marks[-1][1] >= PACE_SECONDS:
        marks = [marks[-1], here]
    steps, seconds = here[0] - marks[0][0], here[1] - marks[0][1]
    overview["pace_marks"] = marks
    overview["steps_per_second"] = steps / seconds if steps > 0 and seconds >= 1 else None
