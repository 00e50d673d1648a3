"""A snapshot of what a restart can lose or change."""

import zlib
from typing import Any


def snapshot(model: Any) -> dict[str, Any]:
    checksum = 0
    for parameter in model.policy.parameters():
        checksum = zlib.crc32(parameter.detach().float().cpu().numpy().tobytes(), checksum)
    weights = {"fingerprint": f"{checksum:08x}", "updates": model._n_updates}
    return {"step": model.num_timesteps, "weights": weights}
