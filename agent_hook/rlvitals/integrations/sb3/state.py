"""A snapshot of what a restart can lose or change. The server compares them."""

import weakref
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import torch
from torch import nn

from rlvitals.integrations.sb3.description import vec_layers
from rlvitals.probes.weights import digested, gradient_steps, looks_untrained
from rlvitals.protocol import events

# The envs that have been trained on, by id: some envs cannot be hashed.
_known_envs: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_last_observations: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def optimizers(model: Any) -> Iterator[torch.optim.Optimizer]:
    for name in model._get_torch_save_params()[0]:
        if isinstance(part := attrgetter(name)(model), torch.optim.Optimizer):
            yield part


def weights(model: Any) -> events.Weights:
    updates = int(model._n_updates)
    # A policy in another library, such as JAX, can be a PyTorch module with no parameters.
    if not isinstance(model.policy, nn.Module) or next(model.policy.parameters(), None) is None:
        return events.Weights(f"after {updates} updates", updates)
    return digested(model.policy.parameters(), updates)


def digest(state: events.Snapshot) -> str:
    return state.weights.digest if state.weights else ""


def running_statistics(normaliser: Any) -> list[Any]:
    of_observations = vars(normaliser).get("obs_rms", {})
    parts = of_observations.values() if isinstance(of_observations, dict) else [of_observations]
    return [normaliser.ret_rms, *parts]


def learning_rate(model: Any) -> float | None:
    """The optimiser's own. Calling the user's schedule could change what it returns next."""
    optimizer = next(optimizers(model), None)
    rate = optimizer.param_groups[0].get("lr") if optimizer else None
    return None if rate is None else float(rate)


def snapshot(model: Any) -> events.Snapshot:
    state = events.Snapshot(
        step=model.num_timesteps,
        weights=weights(model),
        optimizer=gradient_steps(optimizers(model)),
        learning_rate=learning_rate(model),
        episode_window=len(model.ep_info_buffer or ()),
    )
    if hasattr(model, "exploration_rate"):
        state.exploration_rate = float(model.exploration_rate)
    if (tuned := getattr(model, "log_ent_coef", None)) is not None:
        state.ent_coef = float(tuned.detach().exp().mean())
        state.ent_coef_fresh = not getattr(model.ent_coef_optimizer, "state", True)
    elif isinstance(fixed := getattr(model, "ent_coef", None), int | float):
        state.ent_coef = float(fixed)
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        state.replay_buffer = buffer.size() * buffer.n_envs
    if (normaliser := model.get_vec_normalize_env()) is not None:
        count = max(statistics.count for statistics in running_statistics(normaliser))
        # The reset at the start of `learn()` has already shown it one observation from each env.
        state.vec_normalize = events.NormaliserState(int(count), normaliser.num_envs)
    return state


def opening(model: Any) -> events.Snapshot:
    """The snapshot at the start of `learn()`, which also says what became of the envs."""
    state = snapshot(model)
    assert state.weights and state.optimizer
    unused = not state.weights.updates and not state.optimizer.steps
    state.weights.fresh = unused and looks_untrained(model.policy)
    inner = vec_layers(model.env)[-1]
    # SB3 puts a new vectorised env around a plain one each time that it is given one.
    first = next(iter(vars(inner).get("processes") or vars(inner).get("envs") or ()), inner)
    first = getattr(first, "unwrapped", first)
    if _known_envs.get(id(first)) is not first:
        state.envs, _known_envs[id(first)] = "rebuilt", first
    else:
        went_on = _last_observations.get(model) is model._last_obs
        state.envs = "continued" if went_on else "reset"
    return state


def closing(model: Any) -> events.Snapshot:
    _last_observations[model] = model._last_obs
    return snapshot(model)
