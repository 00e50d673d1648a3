"""Give SQLite's unused space back to the file system, a little at a time."""

import time
from collections import deque

from rlvitals_server.store.database import Database

# While runs are live, pages that are freed are mostly used again within a few rounds.
WATCHED_ROUNDS = 5
# One step holds up every writer.
STEP_PAGES = 1024
ROUND_SECONDS = 0.1


class SpaceKeeper:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._free: deque[int] = deque([0], WATCHED_ROUNDS)
        self._was_idle = False

    def round(self, idle: bool, crowded: bool = False) -> None:
        """`idle` says that no trainer is sending. If `crowded`, all free pages are soon needed."""
        free, deadline = self._database.free_pages(), time.monotonic() + ROUND_SECONDS
        self._free.append(free)
        spare = free if idle else 0 if crowded else min(self._free)
        while spare >= (1 if idle else STEP_PAGES // 4) and time.monotonic() < deadline:
            self._database.shrink(min(spare, STEP_PAGES))
            spare -= STEP_PAGES
        if self._database.log_is_due or (idle and not self._was_idle):
            self._database.empty_log(wait=0.1)
        self._was_idle = idle
