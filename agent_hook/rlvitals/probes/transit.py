"""What an env returns on a GPU, fetched without waiting and measured once it is there."""

import functools
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlvitals.guest import harmless
from rlvitals.probes.arrays import viewed
from rlvitals.probes.hub import Hub
from rlvitals.recording.buffer import Buffer

# To fetch and read more at every step, such as a thousand cameras' pictures, would hold it up.
OBSERVATION_BYTES = 8 * 2**20
# Of steps. Python is seldom further ahead of the device, and each step takes pinned memory.
MOST_UNDER_WAY = 16
TOO_LARGE = "Of its observations on the GPU, what does not fit into 8 MB a step is not measured."


def is_on_gpu(value: Any) -> bool:
    """Of an observation, whether any part is."""
    if isinstance(value, Mapping | tuple):
        return any(map(is_on_gpu, value.values() if isinstance(value, Mapping) else value))
    return getattr(value, "is_cuda", False) is True


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(change, part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_mapped(change, x) for x in value)
    return change(value)


def _next_event(device: Any) -> Any:
    import torch

    return torch.cuda.current_stream(device).record_event()


class Transit:
    """Drain it before the probes that it feeds."""

    def __init__(self, hub: Hub, note: Callable[[str], object]) -> None:
        self._hub, self._note = hub, functools.cache(note)  # said once
        self._under_way: deque[tuple[list[Any], Callable[..., object], Any]] = deque()

    def within_limit(self, observation: Any) -> Any:
        """With None for the parts that are too large to fetch."""
        room = OBSERVATION_BYTES

        def fitting(part: Any) -> Any:
            nonlocal room
            if (size := part.numel() * part.element_size() if is_on_gpu(part) else 0) > room:
                self._note(TOO_LARGE)
                return None
            room -= size
            return part

        return _mapped(fitting, observation) if is_on_gpu(observation) else observation

    def send(self, measure: Callable[..., object], observation: Any, *others: Any) -> None:
        """`measure` gets them as they are now, and the observation's tensors as arrays."""
        devices = set()

        def copied(value: Any) -> Any:
            if not hasattr(value, "detach"):
                return value.copy() if isinstance(value, np.ndarray) else value
            if is_on_gpu(value):
                devices.add(value.device)
            return value.detach().to("cpu", non_blocking=True, copy=True)

        copies = _mapped(copied, (self.within_limit(observation), *others))
        self._under_way.append(([*map(_next_event, devices)], measure, copies))
        self.deliver(MOST_UNDER_WAY)

    @harmless  # what has been delivered outlives a GPU that fails
    def deliver(self, may_remain: int = 0) -> None:
        """All that has arrived, and it waits for whatever is beyond `may_remain`."""
        under_way, hub = self._under_way, self._hub
        with hub.lock:
            due = hub.due
            while under_way and (
                len(under_way) > may_remain or all(each.query() for each in under_way[0][0])
            ):
                arrivals, measure, (observation, *others) = under_way.popleft()
                for each in arrivals:
                    each.synchronize()
                measure(_mapped(viewed, observation), *others)
            # A large observation hastens the drain for the heap's sake, but these are not on it.
            hub.due = due

    def drain(self, out: Buffer) -> None:
        self.deliver()
