"""What an env runner and a learner have in common: they join an attempt, and leave it."""

import os
import platform
import weakref
from typing import Any, NamedTuple

from rlvitals.integrations.patching import leave_to_framework
from rlvitals.protocol import events
from rlvitals.recording.writer import Contributor, Invitation, Writer
from rlvitals.transport import courier

FLUSH_SECONDS = 3.0
NO_HOOK = "this version of RLlib lacks the hook for them"

_posts: "weakref.WeakKeyDictionary[Any, weakref.ref[Post]]" = weakref.WeakKeyDictionary()


class Joined(NamedTuple):
    host: str
    pid: int
    unmeasured: dict[str, str]  # what, and why


class Post:
    """Its worker's taps keep it alive. In the algorithm's own process it writes as the owner."""

    def __init__(self, worker: Any, attempt: Writer | Invitation) -> None:
        leave(worker)
        leave_to_framework()
        _posts[worker] = weakref.ref(self)
        self.unmeasured: dict[str, str] = {}
        self.is_remote = isinstance(attempt, Invitation)
        self._server = None
        if isinstance(attempt, Invitation):
            self._server = attempt.destination.server
            attempt = Contributor(attempt)
        self.writer = attempt

    def joined(self) -> Joined:
        return Joined(platform.node(), os.getpid(), self.unmeasured)

    def remove(self) -> events.Snapshot | None:
        """Take out every tap and hand over what is held. A learner gives its last state."""
        raise NotImplementedError

    def flush(self) -> None:
        """Ray ends a worker with no warning."""
        if self._server:
            courier.flush_all(self._server, FLUSH_SECONDS)


def leave(worker: Any) -> events.Snapshot | None:
    reference = _posts.pop(worker, None)
    if (post := reference() if reference else None) is None:
        return None
    state = post.remove()
    if post.is_remote:
        post.writer.end()
        post.flush()
    return state
