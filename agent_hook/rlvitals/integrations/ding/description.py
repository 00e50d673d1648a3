"""What a policy and its envs are. The rest of a config is found among the callers' variables."""

import inspect
import math
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np
from torch import nn

from rlvitals.frames import variables_of
from rlvitals.probes.layers import has_normalising_layer
from rlvitals.probes.mismatch import layer_that_differs_in_training
from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts, Setting

SOURCE = DIALECT = "ding"
NO_LIMIT = 10**10
_DESCRIBED_ACTIONS = 256
_ENVS, _ROLLOUT = "collector_env_num", "n_sample / collector_env_num"
# Each policy has its own places for them. The first that it has is taken.
_SETTINGS = {
    Setting.ENTROPY_BONUS: "learn.entropy_weight entropy_weight",
    Setting.EPOCHS: "learn.epoch_per_collect epoch_per_collect",
    Setting.DISCOUNT: "discount_factor learn.discount_factor collect.discount_factor",
    Setting.ENVS: _ENVS,
    Setting.MINIBATCH: "learn.batch_size batch_size",
    Setting.NORMALISE_ADVANTAGE: "learn.adv_norm adv_norm",
    Setting.WARM_UP: "random_collect_size",
    Setting.TEMPERATURE: "learn.alpha",
    Setting.TARGET_ENTROPY: "learn.target_entropy",
    Setting.TARGET_INTERVAL: "learn.target_update_freq",
    Setting.TARGET_RATE: "learn.target_theta",
    Setting.ROLLOUT_STEPS: _ROLLOUT,
}
_RATE = re.compile(r"(learn\.)?learning_rate(_(?!decay|alpha|fraction)[a-z]+)?")
USUAL_RATE = 1e-3
_REPLAY_SIZE = "other.replay_buffer.replay_buffer_size"
_PLUMBING = ("cfg_type", "import_names", "learner", "collector", "evaluator", "commander")


def _frames() -> list[FrameType]:
    """Innermost first."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]


def is_only_collecting() -> bool:
    """An agent of `ding.bonus` that could learn is asked for data."""
    return any(
        frame.f_code.co_name == "collect_data" and "bonus" in str(frame.f_globals.get("__name__"))
        for frame in _frames()
    )


def _variables() -> Iterator[tuple[str, Any]]:
    for frame in _frames():
        if not str(frame.f_globals.get("__name__")).startswith("rlvitals."):
            yield from variables_of(frame).items()


def whole_config(policy: Any) -> Mapping[str, Any]:
    """The one that the policy's own is a part of."""
    for name, value in _variables():
        if name == "self":
            held = getattr(value, "__dict__", {})
            if held.get("policy") is policy and "exp_name" in held:  # an agent of `ding.bonus`
                return {
                    "exp_name": held["exp_name"],
                    "seed": held.get("seed"),
                    **held.get("cfg", {}),
                }
            value = held.get("cfg")
        if isinstance(value, dict) and dict.get(value, "policy") is policy._cfg:
            return value
    return {}


def replay_buffer(policy: Any) -> Any:
    """That of a policy which learns from old data, if the callers have just one."""
    if not hasattr(policy, "_target_model"):
        return None
    found = {
        id(value): value
        for _, value in _variables()
        if re.fullmatch(r"ding\..*Buffer\w*", f"{type(value).__module__}.{type(value).__name__}")
    }
    return found.popitem()[1] if len(found) == 1 else None


def _planned_steps() -> int | None:
    """The argument of a serial pipeline, or that of a task's `termination_checker`."""
    limits = [value for name, value in _variables() if name == "max_env_step"]
    task = getattr(sys.modules.get("ding.framework.task"), "task", None)
    for middleware in map(inspect.unwrap, getattr(task, "_middleware", ())):
        if inspect.isfunction(middleware) and "max_env_step" in middleware.__code__.co_freevars:
            limits.append(inspect.getclosurevars(middleware).nonlocals["max_env_step"])
    return next((int(n) for n in limits if isinstance(n, int | float) and 0 < n < NO_LIMIT), None)


def actor_of(policy: Any) -> nn.Module:
    """The part of its model that chooses actions."""
    model: nn.Module = policy._model
    return actor if isinstance(actor := getattr(model, "actor", None), nn.Module) else model


def acts_on_values(policy: Any) -> bool:
    """Q-learners call their values "logit" too."""
    parts = {name.partition("_")[0] for name, _ in policy._model.named_children()}
    return hasattr(policy, "_target_model") and "critic" not in parts


def describe(config: events.Config, policy: Any, manager: Any, whole: Mapping[str, Any]) -> None:
    """What is filled in before anything fails is kept. Offline, there is no `manager`."""
    config.facts = facts = Facts(
        dialect=DIALECT,
        counts_env_steps=manager is not None,
        keeps_episode_window=False,
        counts_nonfinite=True,
        episodes_name_their_env=True,
        measures_policy_change=True,
    )
    name = type(policy).__name__
    config.algorithm = name.removesuffix("Policy").removesuffix("CommandMode") or name
    config.hyperparameters = values = dict(_flat(policy._cfg))
    if "seed" in whole:
        values["seed"] = whole["seed"]
    facts.on_policy = bool(values.get("on_policy"))
    facts.has_replay_buffer = not facts.on_policy
    facts.relabels_rewards = bool(values.get("learn.reward_batch_norm"))
    facts.has_normalising_layer = has_normalising_layer(actor_of(policy))
    if facts.on_policy:
        facts.layer_that_differs_in_training = layer_that_differs_in_training(actor_of(policy))
    if manager is not None:
        config.total_steps, values[_ENVS] = _planned_steps(), int(manager.env_num)
        samples = values.get("collect.n_sample") or values.get("n_sample")
        if facts.on_policy and samples:
            values[_ROLLOUT] = -(-samples // manager.env_num)
    names = {**_SETTINGS, **({} if facts.on_policy else {Setting.REPLAY_SIZE: _REPLAY_SIZE})}
    facts.settings = {
        setting.key: name
        for setting, places in names.items()
        for name in reversed([places] if places == _ROLLOUT else places.split())
        if name in values
    }
    if rate := _oddest_rate(values):
        facts.settings[Setting.LEARNING_RATE.key] = rate
    if manager is not None:
        _describe_envs(config, facts, policy, manager, whole.get("env") or {})


def _oddest_rate(values: Mapping[str, Any]) -> str | None:
    """Of an actor's and a critic's, advice names the one that is furthest from the usual."""
    oddness = {
        name: max(rate / USUAL_RATE, USUAL_RATE / rate) if rate > 0 else math.inf
        for name, rate in values.items()
        if _RATE.fullmatch(name) and type(rate) in (int, float)
    }
    return max(oddness, key=oddness.__getitem__, default=None)


def _describe_envs(
    config: events.Config, facts: Facts, policy: Any, manager: Any, settings: Mapping[str, Any]
) -> None:
    held = vars(manager)  # it passes other names on to its envs
    env = getattr(held.get("_env_ref"), "__dict__", {})
    own = env.get("_cfg") if isinstance(env.get("_cfg"), Mapping) else {}
    settings = {**settings, **(own or {})}
    spec = getattr(env.get("_env"), "spec", None)
    config.env = getattr(spec, "id", None) or settings.get("env_id") or settings.get("type")
    space = held.get("_action_space")
    config.observation_space = str(held.get("_observation_space"))[:1000]
    config.action_space = str(space)[:1000]
    if (kind := type(space).__name__) == "Discrete":
        facts.action_branches = [int(space.n)]
    elif kind == "MultiDiscrete":
        facts.action_branches = space.nvec.ravel().tolist()
    elif kind == "Box" and not acts_on_values(policy):
        _describe_box(facts, policy, space, bool(settings.get("act_scale")))


def _describe_box(facts: Facts, policy: Any, space: Any, is_scaled: bool) -> None:
    """As the policy has it: `act_scale` stretches -1 to 1 over the env's own range."""
    box = np.stack([space.low.ravel(), space.high.ravel()], 1).astype(float)[:_DESCRIBED_ACTIONS]
    facts.actions_are_squashed = hasattr(policy, "_target_model")
    if is_scaled or facts.actions_are_squashed:
        box[:] = -1, 1
    if np.isfinite(box).all():
        facts.action_box = [(low, high) for low, high in box.tolist()]
        facts.action_half_range = max(high / 2 - low / 2 for low, high in facts.action_box) or None


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key in _PLUMBING or value is None:
            continue
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value[:64]]
    return value if isinstance(value, bool | int | float | str) else type(value).__name__
