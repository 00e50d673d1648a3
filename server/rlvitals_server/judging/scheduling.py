"""When a run is judged. Replays have a thread of their own, so they delay no live alert."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from rlvitals_server.analysis.rules.config import RuleBook
from rlvitals_server.judging import boundaries
from rlvitals_server.judging.advancing import Judge, advance, store_together
from rlvitals_server.judging.reconciling import Outcome
from rlvitals_server.judging.replaying import replay
from rlvitals_server.services import Services
from rlvitals_server.store import record, runs
from rlvitals_server.store.database import OUTAGES
from rlvitals_server.store.series import writing
from rlvitals_server.store.tables import Run

log = logging.getLogger(__name__)

T = TypeVar("T")

# A run up to this size, in points, is settled as soon as it ends. Others wait until they are idle.
QUICK_REPLAY_POINTS = 250_000
POINTS_PER_ATTEMPT = 10_000  # what one costs a replay
IDLE_JUDGE_SECONDS = 30.0


def announce(services: Services, run_id: int, appended: int, growth: record.Growth | None) -> None:
    """Ingest has committed the run's append of this number."""
    _judge_of(services, run_id).hear(appended, growth)


def request(
    services: Services, run_id: int, may_put_off: bool = False
) -> Future[Future[Any] | None]:
    """Judge all that the run has now. The result is the replay that this needs, if any.

    With `may_put_off`, alerts are stored at once, and the rules' state within a few seconds. So
    long may points wait that hold no surprise, if there is no time for them.
    """
    judge, lane = _judge_of(services, run_id), services.live_lane

    def work() -> Future[Any] | None:
        is_pressed = services.crowd.is_pressing
        if may_put_off and (is_pressed or not lane.has_time) and judge.may_rest(is_pressed):
            return None
        book = services.rules.current()
        run = judge.advance(book, may_put_off)
        if run and boundaries.are_due(run):
            _request_boundaries(services, run_id)
        if run and _needs_replay(services, run, book):
            return request_replay(services, run_id)
        return None

    key = run_id, may_put_off
    return lane.submit(key, lambda: _guarded(services, run_id, work), judge.is_surprised)


def request_storing(services: Services) -> None:
    """Of the judgements that were put off, before each would need a transaction of its own."""

    def work() -> None:
        store_together(services, [*services.judges.values()])

    services.live_lane.submit("storing", lambda: _guarded(services, None, work))


def _judge_of(services: Services, run_id: int) -> Judge:
    judges: dict[int, Judge] = services.judges
    return judges.get(run_id) or judges.setdefault(run_id, Judge(services, run_id))


def dismiss_idle_judges(services: Services) -> None:
    for run_id, judge in [*services.judges.items()]:
        if time.monotonic() - judge.used_at > IDLE_JUDGE_SECONDS:
            del services.judges[run_id]


def catch_up(services: Services, run_id: int) -> None:
    """As `request`, and wait for it."""
    if replaying := request(services, run_id).result():
        replaying.result()


def request_replay(services: Services, run_id: int) -> Future[Outcome | None]:
    def work() -> Outcome | None:
        with services.database.read() as session:
            run, book = record.run_to_judge(session, run_id), services.rules.current()
        if run and (run.cursor is None or run.is_unsettled or run.judged_by != book.fingerprint):
            return replay(services, run_id, book, aloud=True)
        return None  # one that was ahead in the lane has done it

    return services.replay_lane.submit(run_id, lambda: _guarded(services, run_id, work))


def request_rejudging(services: Services, run_id: int) -> Future[Outcome | None]:
    """Because a user asked: it tells no webhook, and a failure is passed on."""

    def work() -> Outcome | None:
        book = services.rules.current()
        advance(services, run_id, book)
        outcome = replay(services, run_id, book, aloud=False)
        _request_boundaries(services, run_id)
        return outcome

    return services.replay_lane.submit(("asked", run_id), work)


def _request_boundaries(services: Services, run_id: int) -> None:
    def work() -> None:
        while not services.stopping.is_set() and boundaries.store(services, run_id):
            pass

    services.replay_lane.submit(("boundaries", run_id), lambda: _guarded(services, run_id, work))


def request_compaction(services: Services, run_id: int) -> None:
    """A server that is pressed leaves it until the run's next batch."""

    def work() -> None:
        if not services.crowd.is_pressing:
            with services.database.write() as session:
                if (run := runs.lock_run(session, run_id)) and writing.is_full(run):
                    writing.compact_some(session, run, but_for_sparse=True)

    services.replay_lane.submit(("compaction", run_id), lambda: _guarded(services, run_id, work))


def _needs_replay(services: Services, run: Run, book: RuleBook) -> bool:
    if run.judged < run.appended and run.cursor is None:
        return True
    # Once only, or two servers with different rules would take turns for ever.
    if run.judged_by != book.fingerprint and services.is_first(run.id, book.fingerprint):
        return True
    if run.is_unsettled and run.status != "running":
        size = sum(record.counts(run).values()) + POINTS_PER_ATTEMPT * run.attempt_count
        return size <= QUICK_REPLAY_POINTS
    return False


def _guarded(services: Services, run_id: int | None, work: Callable[[], T]) -> T | None:
    """The run stays behind, and upkeep tries it again."""
    try:
        return work()
    except OUTAGES as error:
        services.note_outage(error)
    except Exception:
        if services.is_first(run_id, "failure"):
            log.exception("the work on %s failed", f"run {run_id}" if run_id else "several runs")
    return None
