"""What a loop's envs are. Nothing here calls into them."""

import inspect
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rlvitals.integrations.torch_loop import steps
from rlvitals.integrations.torch_loop.script import TOTAL_STEPS
from rlvitals.probes.arrays import Observation
from rlvitals.protocol import events, wire
from rlvitals.protocol.facts import Facts

_DESCRIBED_ACTIONS = 256
_ID_SETTINGS = ("env_id", "env_name", "gym_id", "env", "task")
_EPOCHS = ("max_epochs", "max_epoch", "epochs", "epoch")
# As Tianshou spells it. Elsewhere it may be the steps of each env.
_STEPS_PER_EPOCH = ("epoch_num_steps", "step_per_epoch")
_REPLAY_SETTING = re.compile(
    r"replay|(buffer|memory)_(size|limit)|^tau$|learning_starts|^target_[nu]"
)


def spaces_of(env: Any) -> tuple[Any, Any]:
    """Those of one env's observations and actions. Either may be None."""
    return _space(env, "observation_space"), _space(env, "action_space")


def _space(env: Any, name: str) -> Any:
    for layer in steps.layers(env):
        for spelling in (f"single_{name}", f"_single_{name}", name, f"_{name}"):
            space = inspect.getattr_static(layer, spelling, None)
            if hasattr(type(space), "contains"):
                return space
    return None


def fitted(space: Any, action: Any, envs: int) -> Any:
    """A batched env may declare all its envs' actions. A box that fits neither way is None."""
    if (kind := type(space).__name__) not in ("Box", "MultiDiscrete"):
        return space
    size, given = math.prod(space.shape), steps.size_of(action)
    if given == size * envs and not isinstance(action, Mapping):
        return space
    is_batched = given == size and envs > 1 and space.shape[0] == envs
    if kind == "MultiDiscrete":
        return space[0] if is_batched else space
    if not is_batched:
        return None
    return type(space)(space.low[:1].ravel(), space.high[:1].ravel(), dtype=space.dtype)


def scales(observation: Observation, space: Any) -> dict[str, float]:
    """Bytes are taken for an image, which nearly every script divides by 255."""
    found = {}
    for key, part in observation.items():
        if part.dtype == np.uint8 and part.ndim > 2:
            found[key] = 1 / 255
        elif part.dtype.kind in "iu" and type(space).__name__ != "Box":
            found[key] = 0.0  # a category's number has no size
    return found


def of_env(env: Any) -> events.Config:
    layers = steps.layers(env)
    ids = (getattr(vars(layer).get("spec"), "id", None) for layer in reversed(layers))
    inner = type(layers[-1])
    is_local = steps.width(layers[-1]) is None and "Worker" not in inner.__name__
    # PettingZoo has no specs, and its outermost class is mostly that of a converter.
    name = steps.metadata(layers[-1], "name")
    name = name if isinstance(name, str) else inner.__name__
    config = events.Config(env=next(filter(None, ids), name if is_local else None))
    config.wrappers = [type(layer).__name__ for layer in layers[:-1]]
    spaces = (None if space is None else str(space)[:1000] for space in spaces_of(env))
    config.observation_space, config.action_space = spaces
    return config


def configuration(settings: dict[str, Any], env: events.Config | None) -> events.Config:
    config = replace(env or events.Config(), hyperparameters=settings)
    names = (settings.get(name) for name in _ID_SETTINGS)
    config.env = config.env or next((name for name in names if isinstance(name, str)), None)
    in_epochs = _number(settings, _EPOCHS) * _number(settings, _STEPS_PER_EPOCH)
    if env and (total := _number(settings, TOTAL_STEPS) or in_epochs):
        config.total_steps = int(total) if 0 < total <= wire.MAX_STEP else None
    return config


def _number(settings: dict[str, Any], names: tuple[str, ...]) -> float:
    return next((n for n in map(settings.get, names) if isinstance(n, int | float)), 0)


def names_replay(settings: dict[str, Any]) -> bool:
    return any(_REPLAY_SETTING.search(name) for name in settings)


def describe_box(facts: Facts, space: Any, mapping: str) -> None:
    """As the policy has it. Where that is not known, nothing is said."""
    box = np.stack([space.low.ravel(), space.high.ravel()], 1).astype(float)[:_DESCRIBED_ACTIONS]
    if mapping == "scaled":
        box[:] = -1, 1
    facts.actions_are_squashed = mapping == "squashed"
    facts.action_box = [] if mapping == "unknown" else [(low, high) for low, high in box.tolist()]
    widths = [high / 2 - low / 2 for low, high in facts.action_box]
    facts.action_half_range = max(widths, default=0) or None
