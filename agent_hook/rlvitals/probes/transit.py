"""What an env returns on a GPU, fetched without waiting and measured once it is there."""

import functools
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlvitals.probes.hub import Hub
from rlvitals.recording.buffer import Buffer

# To fetch and read more at every step, such as a thousand cameras' pictures, would hold it up.
LARGEST_BYTES = 8 * 2**20
# Of steps. Python is seldom further ahead of the device, and each step takes pinned memory.
MOST_UNDER_WAY = 16
TOO_LARGE = "Observations of over 8 MB a step that are on a GPU are not measured."


class Transit:
    """Put it before the probes that it feeds."""

    def __init__(self, hub: Hub, note: Callable[[str], object]) -> None:
        self._hub, self._note = hub, functools.cache(note)  # said once
        self._under_way: deque[tuple[Any, Callable[..., object], tuple[Any, ...]]] = deque()

    def send(self, device: torch.device, measure: Callable[..., object], *values: Any) -> None:
        """`measure` gets the values as they are now. One that is too large is None."""
        copies = self._copied(values)
        self._under_way.append((torch.cuda.current_stream(device).record_event(), measure, copies))
        self.deliver(MOST_UNDER_WAY)

    def _copied(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.numel() * value.element_size() > LARGEST_BYTES:
                self._note(TOO_LARGE)
                return None
            return value.detach().to("cpu", non_blocking=True, copy=True)
        if isinstance(value, Mapping):
            return {key: self._copied(part) for key, part in value.items()}
        if isinstance(value, tuple | list):
            return tuple(map(self._copied, value))
        return value.copy() if isinstance(value, np.ndarray) else value

    def deliver(self, may_remain: int = 0) -> None:
        """All that has arrived, and it waits for whatever is beyond `may_remain`."""
        under_way, hub = self._under_way, self._hub
        with hub.lock:
            due = hub.due
            while under_way and (len(under_way) > may_remain or under_way[0][0].query()):
                arrival, measure, values = under_way.popleft()
                arrival.synchronize()
                measure(*values)
            # A large observation hastens the drain for the heap's sake, but these are not on it.
            hub.due = due

    def drain(self, out: Buffer) -> None:
        self.deliver()
