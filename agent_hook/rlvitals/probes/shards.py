"""Weights that are spread over several processes, as by FSDP."""

from typing import Any

from torch import Tensor


def own_part(tensor: Any) -> Tensor:
    """What this process holds of it, which may be nothing.

    To read the whole is a collective operation. The other ranks would not join in at that moment,
    and the training would hang.
    """
    part: Tensor = tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor
    return part
