"""Keep our threads off the GPU while a CUDA graph is captured."""

import functools
from typing import Any

from torch.cuda import CUDAGraph

from rlvitals.guest import install
from rlvitals.probes.hub import Hub
from rlvitals.transport import courier


@functools.cache
def hook_captures() -> None:
    begin, end = CUDAGraph.capture_begin, CUDAGraph.capture_end

    def capture_begin(*args: Any, **kwargs: Any) -> Any:
        Hub.is_capturing = Hub.has_captured = True
        try:
            for hub in list(Hub.alive):
                with hub.lock:  # for which a drain on the writing thread has to end
                    pass
            courier.write_all()  # which reads the tensors that have been logged
            return begin(*args, **kwargs)
        except BaseException:
            Hub.is_capturing = False
            raise

    def capture_end(*args: Any, **kwargs: Any) -> Any:
        try:
            return end(*args, **kwargs)
        finally:
            Hub.is_capturing = False

    install(CUDAGraph, "capture_begin", capture_begin)
    install(CUDAGraph, "capture_end", capture_end)
