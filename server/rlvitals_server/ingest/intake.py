"""The batches of one writer, on their way into the record."""

from itertools import accumulate

import numpy as np

from rlvitals.protocol import counter, events, signals, wire
from rlvitals_server.analysis.restarts import boundary
from rlvitals_server.errors import UserError
from rlvitals_server.ingest import overview, placement, refusals
from rlvitals_server.ingest.header import CheckedBatch
from rlvitals_server.settings import Settings
from rlvitals_server.store import attempts, parents, rearranging, record, runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.series import writing
from rlvitals_server.store.tables import Attempt, Event, Run, Writer

# Below this, a clock's error cannot be told from the network's delay, and does not matter.
SKEW_SECONDS = 5.0
# At an attempt's end, more live points than this are compacted at once.
END_COMPACTION_POINTS = 20_000


class Intake:
    def __init__(
        self,
        session: Session,
        settings: Settings,
        batches: list[CheckedBatch],
        skew: float,
        now: float,
        found: placement.Placement | None = None,
    ) -> None:
        """`found` is the batches' place, if the caller has locked it."""
        self._session, self._settings, self._batches, self._now = session, settings, batches, now
        first = batches[0].header
        self._history, self._again = first.history, first.again
        self._skew = 0.0 if self._history else skew
        self._produced = self._server_time(max(batch.header.time for batch in batches))
        described = first.joins or first.attempt
        started = self._server_time(described.started)
        seq = None if first.joins else first.seq
        waits_from = None if self._history else now
        found = found or placement.place(session, described, started, waits_from, seq)
        self.run, self.attempt, self._is_new = found.run, found.attempt, found.is_new
        self.split_off: list[Run] = []
        self.refused: list[str] = []  # series
        self.growth: record.Growth | None = None
        self.new_training: boundary.Certainty | None = None
        # Only the owner's batches show that the attempt lives, or end it.
        self._owns = first.joins is None
        self._writer: Attempt | Writer = (
            self.attempt
            if self._owns
            else attempts.writer_of(session, self.attempt, first.attempt.id)
        )
        self._blocks: list[wire.Block] = []
        self._events: list[Event] = []
        self._reached: dict[int, float] = {}  # when the trainer was last at each run step

    def _server_time(self, senders_time: float) -> float:
        return max(0.0, min(senders_time + self._skew, self._now))

    def store(self) -> None:
        self.refused = refusals.beyond_limit(self.run, self._batches, self._settings.max_series)
        self._batches = self._owed_again() if self._again else self._unseen(self._batches)
        if not (self._batches or self._is_new):
            return
        self._note_limit()
        successor = self._neighbour(+1)
        if successor and self._outlives(successor):
            other = rearranging.split_off_successors(
                self._session, self.run, self.attempt, self._now
            )
            self.split_off, successor = [other], None
        if successor is None:
            self._store_current()
        elif any(batch.header.seq is not None for batch in self._batches):
            self._store_late(successor)

    def _neighbour(self, direction: int) -> Attempt | None:
        number = self.attempt.number + direction
        exists = number < self.run.attempt_count
        return runs.attempt_number(self._session, self.run, number) if exists else None

    def _is_unseen(self, batch: CheckedBatch) -> bool:
        seq, expected = batch.header.seq, self._writer.next_seq
        if seq is None:
            return self._owns and self.attempt.status in ("running", "lost")
        if seq < expected:
            return False
        # A full spool merges batches and counts their points. Any other gap is damage.
        if seq > expected and not (batch.header.dropped or self._history):
            text = (
                f"{seq - expected:,} of the trainer's batches after run step "
                f"{self.attempt.last_step:,} never arrived, so points are missing there."
            )
            record.add_own_event(self._session, self.attempt, events.Note(text), self._now)
        self._writer.next_seq = seq + 1
        return True

    def _unseen(self, batches: list[CheckedBatch]) -> list[CheckedBatch]:
        unseen, refused = [batch for batch in batches if self._is_unseen(batch)], set(self.refused)
        for batch in unseen if refused else ():
            batch.header.dropped += refusals.leave_out(batch, refused)
        return unseen

    def _owed_again(self) -> list[CheckedBatch]:
        if self._is_new and self._batches[0].header.seq:
            raise UserError("again: this server does not have the attempt that the batch is from")
        used, refused = self._writer.next_seq, set(self.refused)
        fresh = self._unseen([b for b in self._batches if (b.header.seq or 0) >= used])
        old = [b for b in self._batches if (b.header.seq or 0) < used]
        old = [b for b in old if refusals.take_again(self._session, self.attempt, b, refused)]
        regained = sum(block.points for batch in old for block in batch.blocks)
        self.run.dropped_points = max(0, self.run.dropped_points - regained)
        # Old points are no sign of life, and do not reopen an attempt.
        ends = any(event.kind == events.End.kind for b in old for event in b.header.events)
        self._owns &= bool(fresh) or ends
        return old + fresh

    def _note_limit(self) -> None:
        if self.refused and not self.run.overview.get("is_full"):
            self.run.overview = {**self.run.overview, "is_full": True}
            note = events.Note(refusals.limit_warning(self.refused, self._settings.max_series))
            record.add_own_event(self._session, self.attempt, note, self._now)

    def _outlives(self, successor: Attempt) -> bool:
        return (
            self._owns
            and not (self._history or self._again)
            and successor.run_key != self.attempt.run_key
            and self._produced > successor.started + placement.OVERLAP_SECONDS
            and any(batch.blocks for batch in self._batches)
        )

    def _store_current(self) -> None:
        run, attempt = self.run, self.attempt
        grows = self._is_new or any(batch.header.seq is not None for batch in self._batches)
        if self._is_new and (previous := self._neighbour(-1)):
            if previous.status == "running":
                previous.status, previous.end_reason = "lost", "it fell silent"
            attempt.interval = previous.interval
        if self._owns and attempt.status == "lost":
            record.add_own_event(self._session, attempt, events.Back(), self._produced)
            grows = True
        if self._owns or self._is_new:
            attempt.status, attempt.end_reason, attempt.is_history = "running", "", self._history
            run.last_heard, run.heard_by = self._now, self._settings.server_name
        self._take_batches()
        self._store_events()
        if self._again:
            rearranging.fill_in(self._session, run, attempt, self._blocks)
        else:
            stored = writing.append(self._session, run, self._blocks)
            if grows:
                end = record.end_of(run, attempt)
                self.growth = record.Growth(attempt, stored, end, run.rearrangements)
        if self._owns and attempt.status != "running" and run.live_points > END_COMPACTION_POINTS:
            writing.compact_some(self._session, run)
        run.status, run.step = attempt.status, attempt.last_step
        run.last_seen = max(run.last_seen, attempt.last_seen)
        overview.update(run, attempt, self._blocks)
        if grows:
            record.note_growth(run, attempt, self._reached)

    def _store_late(self, successor: Attempt) -> None:
        old_end = self.attempt.last_step
        self._take_batches()
        self._store_events()
        self._settle_boundary(self.attempt, successor)
        shift = self.attempt.last_step - old_end
        at_end = [] if self._again else self._blocks
        rearranging.insert_late(self._session, self.run, self.attempt, at_end, shift)
        if self._again:
            rearranging.fill_in(self._session, self.run, self.attempt, self._blocks)

    def _take_batches(self) -> None:
        """Move steps from the trainer's counter onto the run's."""
        attempt = self.attempt
        if self._owns:
            attempt.last_seen = max(attempt.last_seen, self._produced)
        for batch in self._batches:
            dropped = self.run.dropped_points + batch.header.dropped
            self.run.dropped_points = min(dropped, wire.MAX_STEP)
            if attempt.start_counter is None:
                counters = [event.step for event in batch.header.events if event.step is not None]
                counters += [int(block.steps[0]) for block in batch.blocks]
                attempt.start_counter = self._guess_start(min(counters)) if counters else None
            offset, before = attempt.first_step - (attempt.start_counter or 0), attempt.last_step
            if batch.blocks:
                self._take_blocks(batch.blocks, offset)
            for event in batch.header.events:
                if event.step is not None:
                    step = max(event.step + offset, attempt.first_step)
                else:
                    closes = event.kind in (events.End.kind, events.Crash.kind)
                    step = attempt.last_step if closes else before
                attempt.last_step = max(attempt.last_step, step)
                time = self._server_time(event.time)
                self._events.append(Event(kind=event.kind, step=step, time=time, data=event.data))
            self._reached[attempt.last_step] = self._server_time(batch.header.time)

    def _take_blocks(self, blocks: list[wire.Block], offset: int) -> None:
        attempt = self.attempt
        # All together, for a batch has many small blocks.
        steps = np.concatenate([block.steps for block in blocks])
        steps = np.maximum(steps + offset, attempt.first_step)
        starts = [0, *accumulate(len(block.steps) for block in blocks)]
        newest, reached = np.maximum.reduceat(steps, starts[:-1]).tolist(), attempt.last_step
        for index, block in enumerate(blocks):
            block.steps = steps[starts[index] : starts[index + 1]]
            if self._skew and signals.WALL_TIME in block.columns:
                times = block.columns[signals.WALL_TIME]
                block.columns[signals.WALL_TIME] = np.add(times, self._skew, dtype=float)
        if (last := max(newest)) > reached:
            index = newest.index(last)
            earlier = blocks[index].steps[: blocks[index].steps.searchsorted(last)]
            before = max(reached, 0, *newest[:index], *earlier[-1:].tolist())
            attempt.interval, attempt.last_step = max(1, last - before), last
        self._blocks += blocks

    def _guess_start(self, first_counter: int) -> int:
        if previous := self._neighbour(-1):
            return counter.start_of_next(first_counter, previous.counter, previous.interval)
        return 0

    def _store_events(self) -> None:
        attempt, opens = self.attempt, self._is_new
        for event in self._events:
            data = event.data
            if event.kind == events.Config.kind:
                attempt.config = {
                    **attempt.config,
                    **{k: v for k, v in data.items() if v or (v == 0 and k in ("seed", "trial"))},
                }
            elif event.kind == events.State.kind:
                attempt.last_state = {**attempt.last_state, **data["state"]}
                if data["at"] == "latest":
                    if weights := attempt.last_snapshot().weights:
                        attempt.digest = parents.own_key(attempt, weights.digest)
                    continue
                attempt.start_state, opens = {**attempt.start_state, **data["state"]}, True
            elif event.kind == events.End.kind:
                if not self._owns:
                    continue
                attempt.status, attempt.end_reason = data["status"], data["reason"]
            record.add_event(self._session, attempt, event)
        if opens or any(event.kind == events.Config.kind for event in self._events):
            overview.note_labels(self.run, attempt)
        if opens:
            if previous := self._neighbour(-1):
                self._settle_boundary(previous, attempt)
                self.new_training = boundary.new_training(
                    previous.status, previous.last_snapshot(), previous.setup(), attempt.setup()
                )
            overview.note_origin(self.run, previous, attempt)

    def _settle_boundary(self, previous: Attempt, attempt: Attempt) -> None:
        before, after = previous.last_snapshot(), attempt.setup().start_state
        is_restart = not boundary.undisturbed(previous.status, before, after)
        self.run.restarts += is_restart - attempt.is_restart
        attempt.is_restart = is_restart
