"""Notice an env that emits fractions into an integer observation space."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlvitals.guest import harmless
from rlvitals.integrations.sb3.description import observation_parts
from rlvitals.probes.arrays import by_key
from rlvitals.probes.shadow import Shadow
from rlvitals.protocol import events
from rlvitals.recording.buffer import Buffer

OBSERVATIONS_TO_CHECK = 512


class DtypeCheck:
    def __init__(self, env: Any, counter: Callable[[], int]) -> None:
        self._counter = counter
        inner = env.unwrapped
        self._dtypes = {
            key: str(space.dtype)
            for key, space in observation_parts(inner.observation_space).items()
            if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.integer)
        }
        self.left = OBSERVATIONS_TO_CHECK if self._dtypes else 0
        self._found: tuple[events.LossyDtype, int] | None = None
        # DummyVecEnv truncates as it stores, before anyone else can see.
        hides = self.left and hasattr(inner, "_save_obs")
        self._shadow = Shadow(inner, _save_obs=self._save_obs) if hides else None

    def remove(self) -> None:
        if self._shadow:
            self._shadow.remove()

    def _save_obs(self, save: Callable[..., None], env_idx: int, obs: Any) -> None:
        if self.left > 0:
            self.check(obs)
        save(env_idx, obs)

    @harmless
    def check(self, observation: Any) -> None:
        """Call while `left` is positive."""
        self.left -= 1
        for key, values in by_key(observation).items():
            if key in self._dtypes and values.dtype.kind == "f":
                finite = values[np.isfinite(values)]
                if (fractions := finite[finite != np.trunc(finite)]).size:
                    share = fractions.size / int(np.count_nonzero(finite))
                    data = events.LossyDtype(key, self._dtypes[key], fractions[0], share)
                    self._found, self.left = (data, self._counter()), 0

    def drain(self, out: Buffer) -> None:
        found, self._found = self._found, None
        if found:
            out.add_event(*found)
