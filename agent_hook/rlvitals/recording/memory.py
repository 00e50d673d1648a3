"""Resident memory and its limit, with the standard library alone."""

import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from rlvitals.guest import harmless
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

SAMPLE_SECONDS = 1.0

if sys.platform == "win32":
    from ctypes import wintypes

    class _Counters(ctypes.Structure):  # PROCESS_MEMORY_COUNTERS
        _fields_ = (
            ("size", wintypes.DWORD),
            ("page_faults", wintypes.DWORD),
            ("peak_working_set", ctypes.c_size_t),
            ("working_set", ctypes.c_size_t),
            ("rest", ctypes.c_size_t * 6),
        )

    # Our own handle, so that setting a result type does not change anyone else's.
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.OpenProcess.restype = wintypes.HANDLE
    _QUERY_LIMITED_INFORMATION = 0x1000

    def resident_bytes(pid: int) -> int | None:
        handle = wintypes.HANDLE(_kernel.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid))
        if not handle.value:
            return None
        counters = _Counters()
        read = _kernel.K32GetProcessMemoryInfo(
            handle, ctypes.byref(counters), ctypes.sizeof(counters)
        )
        _kernel.CloseHandle(handle)
        return int(counters.working_set) if read else None

    def memory_limit() -> int | None:
        kilobytes = ctypes.c_ulonglong()
        _kernel.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value * 1024 or None

else:

    def resident_bytes(pid: int) -> int | None:
        """Without mapped files, which workers share and the kernel can take back."""
        with contextlib.suppress(OSError, ValueError):
            _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_bytes().split()
            return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")
        if sys.platform != "linux":
            with contextlib.suppress(Exception):  # psutil is optional, and the process may be gone
                import psutil

                return int(psutil.Process(pid).memory_info().rss)
        return None

    def memory_limit() -> int | None:
        """The machine's memory, or what a container or job scheduler allows if that is less."""
        limits = []
        with contextlib.suppress(OSError, ValueError):
            limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        for file in _cgroup_limit_files():
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(file.read_bytes()))
        return min(limits, default=None)

    def _cgroup_limit_files() -> list[Path]:
        files = []
        with contextlib.suppress(OSError, ValueError):
            for line in Path("/proc/self/cgroup").read_text(encoding="utf-8").splitlines():
                _, controllers, path = line.split(":", 2)
                if controllers in ("", "memory"):
                    name = "memory.limit_in_bytes" if controllers else "memory.max"
                    group = Path(path.lstrip("/"))
                    root = Path("/sys/fs/cgroup", controllers)
                    files += [root / level / name for level in (group, *group.parents)]
        return files


def release_free_heap() -> None:
    """glibc keeps a large free block for as long as any small one above it is in use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class MemoryProbe:
    """Samples from the writing thread, so it costs the training thread nothing."""

    def __init__(self, buffer: Buffer, workers: Callable[[], Iterable[int]] = tuple) -> None:
        self.limit = memory_limit()
        self._buffer, self._workers = buffer, workers
        self._due = 0.0
        self._sampled_step: int | None = None

    @harmless
    def sample(self) -> None:
        step = self._buffer.counter
        if step in (None, self._sampled_step) or time.monotonic() < self._due:
            return
        # Alone it would cost a request, and beside a stall's event it would pass for a step.
        if not self._buffer.holds_points:
            return
        self._due, self._sampled_step = time.monotonic() + SAMPLE_SECONDS, step
        sizes = [resident_bytes(pid) for pid in (os.getpid(), *self._workers())]
        if sizes[0] is not None:
            self._buffer.add_reading(signals.MEMORY, sum(size or 0 for size in sizes))
