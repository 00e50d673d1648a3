"""The last state of a model that was all finite, held in memory to save or to roll back to."""

import copy
import math
import pickle
import weakref
from collections import deque
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.save_util import load_from_zip_file, save_to_zip_file

from rlvitals.integrations.sb3 import state
from rlvitals.probes.compiled import eager
from rlvitals.recording.shelf import Kept, Shelf

# A copy costs about one gradient step, so it is made once in this many env steps or updates.
ENV_STEPS, UPDATES = 1024, 256


class _NotFinite(Exception):
    pass


def _copied_tensor(value: torch.Tensor, may_be_infinite: set[int]) -> torch.Tensor:
    """On the CPU, so that it takes no memory from a GPU. Tensors are known by their address."""
    tensor = value.detach().to("cpu", copy=True)
    if tensor.dtype is torch.float32 and not tensor.is_sparse:
        array = tensor.numpy()
        if math.isfinite(np.vdot(array, array)):
            return tensor
    if tensor.is_floating_point() and not tensor.isfinite().all():
        is_mask = value.data_ptr() in may_be_infinite and not tensor.isnan().any()
        if not is_mask:
            raise _NotFinite
    return tensor


def _copied(value: Any, may_be_infinite: set[int], copies: dict[object, torch.Tensor]) -> Any:
    """A layer that actor and critic share is in the state three times, and is copied once."""
    if isinstance(value, torch.Tensor):
        place = id(value) if value.is_sparse else (value.data_ptr(), value.stride())
        key = place, value.shape, value.dtype
        if key not in copies:
            copies[key] = _copied_tensor(value, may_be_infinite)
        return copies[key]
    if isinstance(value, dict):
        copied = copy.copy(value)  # a module's state has its version in an attribute
        copied.update({key: _copied(item, may_be_infinite, copies) for key, item in value.items()})
        return copied
    return (
        [_copied(item, may_be_infinite, copies) for item in value]
        if isinstance(value, list)
        else value
    )


def is_measurable(model: Any) -> bool:
    """A policy in another library, such as JAX, can be a PyTorch module with no parameters."""
    policy = model.policy
    weights = [*policy.parameters()] if isinstance(policy, torch.nn.Module) else []
    return bool(weights) and not any(map(torch.nn.parameter.is_lazy, weights))


def normaliser_is_finite(normaliser: Any) -> bool:
    parts = state.running_statistics(normaliser)
    return all(np.isfinite(part.mean).all() and np.isfinite(part.var).all() for part in parts)


def _copied_normaliser(normaliser: Any) -> Any:
    """Without its env, as `VecNormalize.save` leaves it. None if it is not finite."""
    if normaliser is None or not normaliser_is_finite(normaliser):
        return None
    copied = object.__new__(normaliser.__class__)
    vars(copied).update(vars(normaliser), venv=None, class_attributes={})
    for name in vars(copied).keys() & {"obs_rms", "ret_rms"}:
        setattr(copied, name, copy.deepcopy(getattr(copied, name)))
    return copied


def _attributes(model: Any) -> dict[str, Any]:
    """Those that a checkpoint has beside its tensors."""
    holders, variable_names = model._get_torch_save_params()
    left_out = {name.partition(".")[0] for name in (*holders, *variable_names)}
    left_out.update(model._excluded_save_params())
    data = {
        name: copy.copy(value) if isinstance(value, deque) else value
        for name, value in vars(model).items()
        if name not in left_out
    }
    # These may be the very values that went wrong, and a loaded model resets its envs anyway.
    return data | {"_last_obs": None, "_last_original_obs": None}


@dataclass(frozen=True)
class GoodState:
    """The three parts of an SB3 checkpoint, and the normaliser that goes with it."""

    data: dict[str, Any]
    parameters: dict[str, Any]
    variables: dict[str, Any]
    normaliser: Any

    @classmethod
    def of(cls, model: Any) -> "GoodState | None":
        """None if a weight or an optimiser's state is not finite."""
        _, variable_names = model._get_torch_save_params()
        try:
            # A buffer may rightly hold an infinity, as an attention mask does.
            buffers = {buffer.data_ptr() for buffer in model.policy.buffers()}
            parameters = _copied(model.get_parameters(), buffers, {})
            variables = _copied(
                {name: attrgetter(name)(model) for name in variable_names}, set(), {}
            )
        except _NotFinite:
            return None
        data = _attributes(model)
        return cls(data, parameters, variables, _copied_normaliser(model.get_vec_normalize_env()))

    @classmethod
    def read(cls, kept: Kept) -> "GoodState":
        """Enough of it to restore, from files that this process wrote."""
        with kept.path.open("rb") as file:
            _, parameters, variables = load_from_zip_file(file, load_data=False, device="cpu")
        normaliser = pickle.loads(kept.normaliser.read_bytes()) if kept.normaliser else None
        data = {"num_timesteps": kept.counter, "_n_updates": kept.updates}
        return cls(data, parameters, variables or {}, normaliser)

    @property
    def step(self) -> int:
        return int(self.data["num_timesteps"])

    @property
    def updates(self) -> int:
        return int(self.data["_n_updates"])

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            save_to_zip_file(file, self.data, self.parameters, self.variables)

    def restore_weights(self, model: Any) -> None:
        # An optimiser keeps the tensors that it is given, and would go on to change ours.
        for name, values in copy.deepcopy(self.parameters).items():
            eager(attrgetter(name)(model)).load_state_dict(values)
        for name, values in self.variables.items():
            if values is not None:
                attrgetter(name)(model).data.copy_(values)
        model._n_updates = self.updates

    def restore_normaliser(self, normaliser: Any) -> None:
        for name in vars(self.normaliser).keys() & {"obs_rms", "ret_rms"}:
            setattr(normaliser, name, copy.deepcopy(getattr(self.normaliser, name)))


class Keeper:
    """Renews its copy by counts and not by the clock, so that a recovery is reproducible."""

    def __init__(self) -> None:
        self.state: GoodState | None = None
        self.spoilt = False  # whether the model was not finite at the last look
        # The flight recorder's files for each kind of fault that this model has had.
        self.recordings: dict[object, dict[str, str]] = {}
        self.shelf: Shelf | None = None
        self._left_digest: str | None = None
        self._looked = (0, 0)
        self._left_at = 0
        self._age = 0  # in env steps

    def is_due(self, model: Any) -> bool:
        steps = abs(model.num_timesteps - self._looked[0]) // model.n_envs
        updates = model._n_updates - self._looked[1]
        # More often at first, so that a short run's copy is not of untrained weights.
        early = updates > 0 and steps >= self._age
        return bool(early or steps >= ENV_STEPS or updates >= UPDATES)

    def renew(self, model: Any) -> None:
        self._age += abs(model.num_timesteps - self._looked[0]) // model.n_envs if self.state else 0
        self._looked = (model.num_timesteps, model._n_updates)
        if not is_measurable(model):
            return
        current = GoodState.of(model)
        self.spoilt = current is None
        if current is not None:
            if current.normaliser is None and self.state:
                current = replace(current, normaliser=self.state.normaliser)
            self.state = current

    def begin(self, model: Any, digest: str) -> None:
        """At the start of `learn()`: the user may have loaded other weights since the last."""
        if self.state:
            self.state = replace(self.state, data=_attributes(model) | self.state.data)
        if digest != self._left_digest:
            self._left_digest = digest
            self.renew(model)
        else:  # the step counter may have been reset
            self._looked = self._looked[0] + model.num_timesteps - self._left_at, self._looked[1]
        self._left_at = model.num_timesteps

    def leave(self, model: Any, digest: str) -> None:
        self._left_digest, self._left_at = digest, model.num_timesteps
        if self.state:  # any other attribute may lead back to the model, and keep it alive
            numbers = {k: v for k, v in self.state.data.items() if isinstance(v, int | float)}
            self.state = replace(self.state, data=numbers)


keepers: "weakref.WeakKeyDictionary[Any, Keeper]" = weakref.WeakKeyDictionary()


def keeper_of(model: Any) -> Keeper:
    if model not in keepers:
        keepers[model] = Keeper()
    return keepers[model]


def checkpoint_bytes(model: Any) -> int:
    """About: the weights and buffers, and Adam's two moments for each weight that learns."""
    tensors = chain(model.policy.parameters(), model.policy.buffers())
    return sum(x.numel() * x.element_size() * (3 if x.requires_grad else 1) for x in tensors)
