"""One model's earlier weights on disk: dense near the present, and sparse further back.

A fault is found long after it began, so no single copy will do. The server is told what is here,
and chooses the last good weights among them.
"""

import contextlib
import math
import os
import secrets
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlvitals.guest import harmless
from rlvitals.protocol import events
from rlvitals.recording import limits, snapshots
from rlvitals.recording.attempt import Attempt

FOLDER = "checkpoints"
# Lists the files that are the last to go when another training needs the room.
WANTED = "wanted.txt"
FEWEST_KEPT, MOST_KEPT = 4, 12
# A save is due after this share of the training so far, within these steps of each env.
GAP_SHARE, SHORTEST_GAP, LONGEST_GAP = 1 / 16, 128, 32_768
# On each side of a checkpoint: the episodes that give it a reward, that settle it, and that count.
FEWEST_EPISODES, ENOUGH_EPISODES, MOST_EPISODES = 5, 10, 50
# After it count this share of as many as came since the checkpoint before.
AFTER_SHARE = 0.25
FIRST_ERRORS = 2.0
MOST_FAILURES = 3
VERDICT_SECONDS = 10.0

Save = Callable[[Path], object]


@dataclass(eq=False)
class Kept:
    path: Path
    normaliser: Path | None
    age: int  # the steps that this shelf had seen by then
    counter: int
    updates: int
    # Returns of the episodes around it.
    before: list[float]
    # A fall that comes later may bring a flood of short episodes, which are none of its doing.
    most_after: int
    after: list[float] = field(default_factory=list)
    is_settled: bool = False

    @property
    def _sides(self) -> list[list[float]]:
        return [side for side in (self.before, self.after) if len(side) >= FEWEST_EPISODES]

    @property
    def reward(self) -> float | None:
        """The lower of the two means, so that neither a lucky spell nor a fall's eve is best."""
        return min(map(statistics.fmean, self._sides), default=None)

    @property
    def error(self) -> float:
        return max((float(np.std(side)) / math.sqrt(len(side)) for side in self._sides), default=0)

    def is_clearly_above(self, other: "Kept") -> bool:
        if self.reward is None or other.reward is None:
            return False
        return self.reward - other.reward > events.CLEAR_ERRORS * max(self.error, other.error)

    @property
    def names(self) -> list[str]:
        return [path.name for path in (self.path, self.normaliser) if path]


def _best_of(rivals: Iterable[Kept]) -> Kept | None:
    def merit(each: Kept) -> tuple[float, int]:
        # The first has no episodes before it to undo the luck of the few that follow.
        doubt = 0 if each.before else FIRST_ERRORS * each.error
        return (each.reward or 0) - doubt, each.age

    return max((each for each in rivals if each.reward is not None), key=merit, default=None)


class Shelf:
    """Saves by counts and not by the clock, so that a recovery is reproducible."""

    def __init__(self, attempt: Attempt, envs: int) -> None:
        self.identity, self._envs, self._attempt = attempt.identity, envs, attempt
        moment = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        run_folder = snapshots.folder_of(attempt.identity).absolute()
        self._folder = run_folder.parent.with_name(FOLDER) / f"{run_folder.name}-{moment}"
        self.kept: list[Kept] = []
        # No longer offered. They stay until the next save, by when the server has heard of that.
        self._retired: list[Kept] = []
        self._returns: deque[float] = deque(maxlen=MOST_EPISODES)
        self._new_episodes = self._failures = self._saves = 0
        self._age = self._offset = 0  # age = counter + offset
        self._unchecked_bytes = math.inf
        self._announced: object = None
        self._receipt: dict[str, Any] = {}

    def begin(self, attempt: Attempt, counter: int) -> None:
        self._attempt, self._offset = attempt, self._age - counter
        attempt.on_receipt.append(self._receive)

    def end(self, counter: int) -> None:
        self._age = counter + self._offset
        self.announce()

    def _receive(self, receipt: dict[str, Any]) -> None:
        self._receipt = receipt

    # Scoring

    def add_returns(self, returns: Iterable[float]) -> None:
        finite = [value for value in returns if abs(value) < 1e150]
        self._returns += finite
        self._new_episodes += len(finite)
        for each in self.kept:
            if not each.is_settled:
                each.after += finite[: each.most_after - len(each.after)]

    @property
    def best(self) -> Kept | None:
        return _best_of(self.kept)

    # Saving

    def is_due(self, counter: int) -> bool:
        if not self.kept:
            return True
        age = counter + self._offset
        gap = min(max(age * GAP_SHARE, SHORTEST_GAP * self._envs), LONGEST_GAP * self._envs)
        return age - self.kept[-1].age >= gap

    def add(self, counter: int, updates: int, weights: Save, normaliser: Save | None) -> None:
        age = counter + self._offset
        if self._failures >= MOST_FAILURES or (self.kept and age <= self.kept[-1].age):
            return
        self._saves += 1
        stem = f"{self._saves:03}-step-{counter}"
        files = {"weights": (f"{stem}.zip", weights)}
        if normaliser:
            files["normaliser"] = (f"{stem}-normaliser.pkl", normaliser)
        written = snapshots.write_into(self._folder, files, limits.checkpoint_bytes())
        if len(written) < len(files):
            self._failures += 1
            if self._failures == MOST_FAILURES:
                self._attempt.note(
                    "Checkpoints are no longer kept: saving failed, or took too long."
                )
            return
        self._failures = 0
        for each in self.kept:
            each.is_settled = len(each.after) >= ENOUGH_EPISODES
        before = [*self._returns][-max(ENOUGH_EPISODES, self._new_episodes) :]
        beside = Path(written["normaliser"]) if normaliser else None
        most = min(max(ENOUGH_EPISODES, int(AFTER_SHARE * self._new_episodes)), MOST_EPISODES)
        path = Path(written["weights"])
        self.kept.append(Kept(path, beside, age, counter, updates, before, most))
        self._new_episodes = 0
        with contextlib.suppress(OSError):  # another trainer may be making room too
            self._tidy(sum(map(os.path.getsize, written.values())))

    def _named(self) -> list[str]:
        """The paths that the server has given to the user."""
        receipt = self._receipt
        in_alerts = [alert.get("checkpoint") for alert in receipt.get("alerts", ())]
        return [each["path"] for each in (*receipt.get("checkpoints", ()), *in_alerts) if each]

    def _wanted(self) -> list[Kept]:
        """The most needed first."""
        by_path = {str(each.path): each for each in (*self.kept, *self._retired)}
        named = [by_path.get(path) for path in self._named()]
        settled = _best_of(each for each in self.kept if each.is_settled)
        wanted = (self.kept[-1], *named[:1], self.best, *named, settled)
        return [*dict.fromkeys(each for each in wanted if each)]

    def _tidy(self, size: int) -> None:
        room = limits.snapshot_bytes() // 4
        capacity = min(max(room // size, FEWEST_KEPT), MOST_KEPT) - 1  # and one that is retired
        wanted = self._wanted()[:capacity]
        present = {path.name for path in self._folder.iterdir()}
        staying = dict.fromkeys([*self.kept, *wanted])
        self.kept = sorted((k for k in staying if present >= {*k.names}), key=lambda k: k.age)
        for name in present - {name for each in self.kept for name in each.names}:
            with contextlib.suppress(OSError):  # on Windows, someone may have it open
                (self._folder / name).unlink()
        self._retired = []
        while len(self.kept) > capacity:
            self._retired.append(self._least_needed(wanted))
            self.kept.remove(self._retired[-1])
        names = [name for each in wanted for name in each.names]
        (self._folder / WANTED).write_text("\n".join(names), encoding="utf-8")
        self._unchecked_bytes += size
        if self._unchecked_bytes >= limits.snapshot_bytes() / 64:
            self._unchecked_bytes = 0
            _make_room(self._folder)

    def _least_needed(self, wanted: list[Kept]) -> Kept:
        """The one that leaves the smallest hole, for its distance from the present."""
        kept, now = self.kept, self.kept[-1].age
        holes = {
            each: (later.age - earlier.age) / (now - earlier.age)
            for earlier, each, later in zip(kept, kept[1:], kept[2:], strict=False)
            if each not in wanted
        }
        return min(holes, key=holes.__getitem__, default=kept[0])

    def announce(self) -> None:
        best = self.best
        if self.kept and (outline := (self._saves, len(self.kept), best)) != self._announced:
            self._announced = outline
            files = [
                events.SavedWeights(
                    k.path.name,
                    k.age - self._offset,
                    k.normaliser.name if k.normaliser else None,
                    k.reward,
                    k.error,
                )
                for k in self.kept
            ]
            folder = f"{self._folder}{os.sep}"
            self._attempt.event(events.Checkpoints(folder, files, best.path.name if best else None))

    # Going back

    @property
    def is_drifting(self) -> bool:
        """Whether the server knows of a fault that spoils weights and leaves them finite."""
        return bool(self._receipt.get("drifting"))

    def before_the_drift(self) -> Kept | None:
        listed = self._receipt.get("checkpoints", ()) if self.is_drifting else ()
        paths = [each["path"] for each in listed if each["kind"] == "last_good"]
        return next((k for k in (*self.kept, *self._retired) if str(k.path) in paths), None)

    @harmless
    def wait_for_verdict(self) -> None:
        if "drifting" in self._receipt:  # a server has answered, and can say
            self._attempt.flush(VERDICT_SECONDS)

    def forget_after(self, returned_to: Kept) -> None:
        """What came after it is known to be spoilt, though the best has earned its place."""
        best = self.best
        later = [k for k in self.kept if k.age > returned_to.age and k is not best]
        self.kept = [each for each in self.kept if each not in later]
        self._retired += later
        for each in self.kept:
            each.is_settled = True
        self._returns.clear()


def _make_room(own: Path) -> None:
    """Other trainings' spare files go first, and then their wanted ones, the oldest first."""
    files = {path: path.stat() for path in own.parent.glob("*/*")}
    excess = sum(stat.st_size for stat in files.values()) - limits.snapshot_bytes() // 2
    if excess <= 0:
        return
    wanted = {
        path.with_name(name)
        for path in files
        if path.name == WANTED
        for name in (WANTED, *path.read_text(encoding="utf-8").split())
    }
    others = [path for path in files if path.parent != own]
    others.sort(key=lambda path: (path in wanted, files[path].st_mtime_ns))
    for path in others:
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            path.unlink()
            excess -= files[path].st_size
            path.parent.rmdir()  # unless it has others
