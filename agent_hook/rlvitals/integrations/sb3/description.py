"""What a model and its env are, for the run's page and the start-up checks.

Nothing here calls into the env, whose workers may be dead, or into the user's schedules.
"""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecTransposeImage, unwrap_vec_normalize
from torch import Tensor, nn

from rlvitals.probes.arrays import centre_and_half_width
from rlvitals.probes.compiled import eager
from rlvitals.probes.layers import has_normalising_layer
from rlvitals.probes.mismatch import layer_that_differs_in_training
from rlvitals.protocol import events, wire
from rlvitals.protocol.aliases import sb3
from rlvitals.recording import schedules, versions
from rlvitals.recording.arguments import as_total_steps

_NOT_HYPERPARAMETERS = {"self", "policy", "env", "verbose", "tensorboard_log", "_init_setup_model"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MONITORS = {"Monitor", "VecMonitor", "RecordEpisodeStatistics"}
_DESCRIBED_ACTIONS = 256
# The parts of an actor-critic policy that have no say in the mean action.
_NOT_THE_ACTOR = re.compile(
    r"(mlp_extractor\.)?(value_net|vf_features_extractor|lstm_critic|critic)\.|log_std$"
)


def observation_parts(space: spaces.Space[Any]) -> dict[str, spaces.Space[Any]]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def vec_layers(env: Any) -> list[Any]:
    """The vectorised env and its wrappers, outermost first."""
    inner = vars(env).get("venv")
    return [env] if inner is None else [env, *vec_layers(inner)]


def env_layers(env: Any) -> list[Any]:
    """The first env and its wrappers, outermost first. Empty if it is in another process."""
    layers = list(vars(vec_layers(env)[-1]).get("envs", ())[:1])
    while layers and (inner := vars(layers[-1]).get("env")) is not None and inner not in layers:
        layers.append(inner)
    return layers


def worker_ids(env: Any) -> list[int]:
    return [process.pid for process in vars(vec_layers(env)[-1]).get("processes", ())]


def is_monitored(env: Any) -> bool | None:
    """None if that cannot be seen from here."""
    if any(layer.__class__.__name__ in _MONITORS for layer in vec_layers(env) + env_layers(env)):
        return True
    return False if env_layers(env) else None


def _around_normaliser(env: Any) -> list[Any]:
    """The vectorised wrappers from the outermost to `VecNormalize` itself, if there is one."""
    layers, normaliser = vec_layers(env), unwrap_vec_normalize(env)
    return layers[: layers.index(normaliser) + 1] if normaliser else []


def monitors_normalised_rewards(env: Any) -> bool:
    layers = _around_normaliser(env)
    return any(layer.__class__.__name__ in _MONITORS for layer in layers) and layers[-1].norm_reward


def env_name(env: Any) -> str | None:
    if not (layers := env_layers(env)):
        return None
    return getattr(getattr(layers[-1], "spec", None), "id", None) or type(layers[-1]).__name__


def default_name(model: Any) -> str:
    return "-".join(filter(None, (model.__class__.__name__, env_name(model.env))))[:200]


def describe(model: Any, callback: Any) -> events.Config:
    env = model.env
    wrappers = vec_layers(env) + env_layers(env)[:-1]
    callbacks = list(_callbacks(callback))
    parts = sorted(observation_parts(model.observation_space).items())
    bounds = action_bounds(model.action_space)
    traits = sb3.Traits(
        lineage=[cls.__name__ for cls in model.__class__.__mro__],
        observation_shapes=[(key, list(space.shape or ())) for key, space in parts],
        plain_evaluation=any(
            isinstance(each, EvalCallback) and not getattr(each, "use_masking", False)
            for each in callbacks
        ),
        squashed=bool(getattr(model.policy, "squash_output", False)),
        action_branches=_action_branches(model.action_space),
        action_half_range=float(bounds[1].max()) if bounds else None,
    )
    config = events.Config(
        algorithm=model.__class__.__name__,
        env=env_name(env),
        total_steps=as_total_steps(model._total_timesteps),
        hyperparameters=hyperparameters(model),
        observation_space=str(model.observation_space)[:1000],
        action_space=str(model.action_space)[:1000],
        wrappers=[layer.__class__.__name__ for layer in wrappers],
        wrapper_settings=_wrapper_settings(wrappers),
        callbacks=[type(each).__name__ for each in callbacks],
        versions=versions.imported(),
        traits=wire.plain(traits),
    )
    config.facts = facts = sb3.facts_of(config, traits)
    facts.measures_policy_change = bool(policy_weights(model))
    # Where only the evaluation has such wrappers, the gap that they make is worth its alert.
    facts.evaluates_normalised_rewards = monitors_normalised_rewards(env) and any(
        isinstance(each, EvalCallback) and monitors_normalised_rewards(each.eval_env)
        for each in callbacks
    )
    facts.reshapers_after_normaliser = [
        outer.__class__.__name__
        for inner, outer in pairwise(_around_normaliser(env)[::-1])
        if outer.observation_space != inner.observation_space
        and not isinstance(outer, VecTransposeImage)  # which the model adds by itself
    ]
    space = model.action_space
    facts.ignores_action_start = bool(np.any(getattr(space, "start", 0)))
    facts.ignores_integer_actions = isinstance(space, spaces.Box) and space.dtype.kind != "f"
    if bounds:
        box = np.stack([space.low.ravel(), space.high.ravel()], 1)[:_DESCRIBED_ACTIONS]
        facts.action_box = [(low, high) for low, high in box.tolist()]
    if isinstance(network := actor(model.policy), nn.Module):
        facts.has_normalising_layer = has_normalising_layer(network)
    if facts.on_policy and isinstance(model.policy, nn.Module):
        facts.layer_that_differs_in_training = layer_that_differs_in_training(eager(model.policy))
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        facts.replay_bytes = replay_bytes(buffer)
        facts.replay_steps = int(buffer.buffer_size * buffer.n_envs)
    return config


def actor(policy: Any) -> Any:
    """The network that chooses actions. On-policy, it is not apart from the critic."""
    parts = (getattr(policy, name, None) for name in ("actor", "q_net", "quantile_net"))
    return eager(next((part for part in parts if isinstance(part, nn.Module)), policy))


def policy_weights(model: Any) -> list[Tensor]:
    """None are found if the policy is not PyTorch's."""
    network = actor(model.policy)
    named = network.named_parameters() if isinstance(network, nn.Module) else ()
    return [weight for name, weight in named if not _NOT_THE_ACTOR.match(name)]


def replay_bytes(buffer: Any) -> int:
    """When it is full."""
    return sum(
        array.nbytes
        for value in vars(buffer).values()
        for array in (value.values() if isinstance(value, dict) else (value,))
        if isinstance(array, np.ndarray)
    )


def hyperparameters(model: Any) -> dict[str, Any]:
    values = {
        name: vars(model)[name] for name in _arguments(model.__class__) if name in vars(model)
    }
    values |= {"policy": eager(model.policy).__class__, "n_envs": model.n_envs}
    return {name: _readable(value) for name, value in values.items()}


def _wrapper_settings(wrappers: list[Any]) -> dict[str, Any]:
    """The arguments that each has kept under their own names, if they are plain values."""
    settings: dict[str, Any] = {}
    for layer in wrappers:
        for name in _arguments(layer.__class__):
            value = vars(layer).get(name, vars(layer).get(f"_{name}"))
            is_plain = isinstance(value, int | float | str | np.number)
            if (is_plain and name != "filename") or (
                name[:3] != "env" and inspect.isfunction(value)
            ):
                settings.setdefault(f"{layer.__class__.__name__}.{name}", _readable(value))
    return settings


@cache
def _arguments(algorithm: type) -> list[str]:
    """Of its constructor, and of its parents' as long as it passes `**kwargs` on to them."""
    names: dict[str, None] = {}
    for cls in algorithm.__mro__:
        if inspect.isfunction(vars(cls).get("__init__")):
            parameters = inspect.signature(vars(cls)["__init__"]).parameters
            names |= dict.fromkeys(parameters)
            if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
                break
    return [name for name in names if name not in _NOT_HYPERPARAMETERS]


def _readable(value: Any) -> Any:
    """The same in every process, so that a restart shows only real changes."""
    if hasattr(value, "value_schedule"):  # SB3's wrapper around a number or a schedule
        return _readable(value.value_schedule)
    if type(value).__name__ == "ConstantSchedule":
        return value.val
    is_sb3s = inspect.isfunction(value) and str(value.__module__).startswith("stable_baselines3")
    if is_sb3s and len(value.__closure__ or ()) == 1:  # the same, before 2.7
        return _readable(value.__closure__[0].cell_contents)
    if schedules.is_schedule(value):
        return schedules.described(value)
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items()}
    if hasattr(value, "frequency") and hasattr(value, "unit"):
        return f"{value.frequency} {value.unit.value}"
    if isinstance(value, list | tuple):
        return [_readable(item) for item in value]
    if value is None or isinstance(value, int | float | str | np.number):
        return value
    return _ADDRESS.sub("", str(value))[:200]


def _callbacks(callback: Any) -> Iterator[Any]:
    children = getattr(callback, "callbacks", None)
    if isinstance(children, list):
        for child in children:
            yield from _callbacks(child)
    elif callback is not None:
        yield callback
        yield from _callbacks(getattr(callback, "callback", None))


def action_bounds(space: spaces.Space[Any]) -> tuple[Any, Any] | None:
    """The centre and half the width of each dimension, if the space is a bounded box."""
    if not isinstance(space, spaces.Box) or not space.is_bounded():
        return None
    return centre_and_half_width(space.low, space.high)


def _action_branches(space: spaces.Space[Any]) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []
