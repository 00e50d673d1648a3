"""The boundaries between a run's attempts: what changed, and whether the reward did.

Each takes a millisecond or two, and a crash loop makes thousands. So those that can no longer
change are stored, with a key that tells whether they still hold.
"""

import zlib
from bisect import bisect_left
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, Field

from rlvitals.protocol import counter, signals
from rlvitals.version import __version__
from rlvitals_server.analysis.restarts import boundary, changes
from rlvitals_server.analysis.restarts.verdict import Kind, Verdict, of_new_training
from rlvitals_server.analysis.setup import Setup
from rlvitals_server.services import Services
from rlvitals_server.shapes import Status, moment
from rlvitals_server.store import record, runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.rewards import RewardReader, readable
from rlvitals_server.store.tables import Attempt, Run

# They are stored when so many attempts have come since the last time, and so many at once.
FEWEST_STORED, MOST_STORED = 50, 200

_CONTINUOUS = Verdict("continuous", "Training went on undisturbed, and no state was lost.")


class StateRow(BaseModel):
    field: str = Field(description="Such as step, weights, hyperparameters.gamma or versions.torch")
    before: Any
    after: Any
    note: str


class LevelOut(BaseModel):
    mean: float
    margin: float | None = Field(description="Half the 95% interval; null from logged means")
    episodes: int | None


class RestartOut(BaseModel):
    attempt: int = Field(description="The number of the attempt that begins here")
    step: int = Field(description="The last run step before it")
    time: datetime
    time_is_known: bool = Field(
        description="If not, its log has no clock, and `time` is the file's"
    )
    previous_end: Status
    end_is_known: bool = Field(
        description="If not, its log does not say how the last attempt ended"
    )
    previous_reason: str = Field(description="Such as Ctrl-C, SIGTERM or an exception's type")
    fresh_weights: bool | None = Field(
        description="Whether another training begins here, on untrained weights; null if not known"
    )
    verdict: Kind
    summary: str = Field(description="The verdict and its figures, in a sentence")
    basis: Literal["episodes", "means"] = Field(description="What the verdict rests on")
    reward_before: LevelOut | None
    reward_after: LevelOut | None
    changes: list[StateRow] = Field(description="The state that differs across the restart")
    unchanged: list[StateRow] = Field(description="The state that is known to be the same")


def restarts_of(
    session: Session, run: Run, first: int, limit: int, continuous: bool
) -> list[RestartOut]:
    """Those that begin the attempt numbered `first`, or a later one."""
    stored: list[RestartOut] = []
    if first < (until := _stored_until(run)) > 1:
        texts = runs.stored_boundaries(session, run, range(first, until), limit, not continuous)
        stored, first = [RestartOut.model_validate_json(text) for text in texts], until
    return stored + _worked_out(session, run, first, limit - len(stored), continuous)


def _worked_out(
    session: Session, run: Run, first: int, limit: int, continuous: bool
) -> list[RestartOut]:
    pairs = runs.boundaries(session, run, first, limit, restarts_only=not continuous)
    if not pairs:
        return []
    position = bisect_left(runs.restart_numbers(session, run), first)
    reader, items = RewardReader(session, run), []
    setup_of = lru_cache(2)(Attempt.setup)  # each is needed twice
    for previous, attempt in pairs:
        position += attempt.is_restart
        old, setup = setup_of(previous), setup_of(attempt)
        verdict = reader.verdict(setup, position) if attempt.is_restart else _CONTINUOUS
        single = reader.has_episodes(setup)
        items.append(_restart_out(run, previous, attempt, old, setup, verdict, single))
    return items


def _restart_out(
    run: Run,
    previous: Attempt,
    attempt: Attempt,
    old: Setup,
    setup: Setup,
    verdict: Verdict,
    single: bool,
) -> RestartOut:
    before, after = previous.last_snapshot(), setup.start_state
    before.step = previous.counter
    after.step = attempt.start_counter if after.step is None else after.step
    rows = changes.table(before, after, old.config, setup.config)
    fresh = boundary.fresh_weights(before, after)
    if fresh or (fresh is None and any(row.field == "seed" for row in rows)):
        verdict = of_new_training(verdict, is_certain=bool(fresh))
    return RestartOut.model_validate(
        {
            "attempt": attempt.number,
            "step": attempt.first_step,
            "time": moment(attempt.started),
            "time_is_known": attempt.source != "import" or signals.WALL_TIME in run.latest,
            "previous_end": previous.status,
            "end_is_known": previous.status == "crashed"
            or (previous.source != "import" and previous.end_reason != counter.LOG_REASON),
            "previous_reason": previous.end_reason,
            "fresh_weights": fresh,
            "verdict": verdict.kind,
            "summary": verdict.summary,
            "basis": "episodes" if single else "means",
            "reward_before": verdict.before and vars(verdict.before),
            "reward_after": verdict.after and vars(verdict.after),
            "changes": [vars(row) for row in rows if row.changed],
            "unchanged": [vars(row) for row in rows if not row.changed],
        }
    )


def _key(run: Run) -> int:
    facts = __version__, run.id, run.rearrangements, readable(run), signals.WALL_TIME in run.latest
    return zlib.crc32(repr(facts).encode())


def _stored_until(run: Run) -> int:
    key, until = run.overview.get("boundaries", (None, 1))
    return int(until) if key == _key(run) else 1


def are_due(run: Run) -> bool:
    return run.restarts > FEWEST_STORED and run.attempt_count - _stored_until(run) > FEWEST_STORED


def store(services: Services, run_id: int) -> bool:
    """Some of those that have a later restart, which has itself been followed. False if none."""
    with services.database.read() as session:
        if (run := record.run_to_judge(session, run_id)) is None or not are_due(run):
            return False
        followed = [n for n in runs.restart_numbers(session, run) if n < run.attempt_count - 1]
        key, first = _key(run), _stored_until(run)
        until = min(first + MOST_STORED, max(followed, default=0))
        if until <= first:
            return False
        found = _worked_out(session, run, first, until - first, continuous=True)
    with services.database.write() as session:
        if (run := runs.lock_run(session, run_id)) and _key(run) == key:
            runs.store_boundaries(session, run, {r.attempt: r.model_dump_json() for r in found})
            run.overview = {**run.overview, "boundaries": [key, until]}
    return True
