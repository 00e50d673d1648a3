"""What a behaviour and its trainer are."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts, Setting

SOURCE = DIALECT = "mlagents"
# An action that is not squashed is clipped to this size, and then divided by it.
CLIPPED_AT = 3.0
_AGENTS, _DISCOUNT = "agents", "reward_signals.extrinsic.gamma"
_SETTINGS = {
    Setting.LEARNING_RATE: "learning_rate",
    Setting.ENTROPY_BONUS: "beta",
    Setting.EPOCHS: "num_epoch",
    Setting.DISCOUNT: _DISCOUNT,
    Setting.ENVS: _AGENTS,
    Setting.MINIBATCH: "batch_size",
    Setting.WARM_UP: "buffer_init_steps",
    Setting.TARGET_RATE: "tau",
    Setting.ROLLOUT_STEPS: "buffer_size / agents",
}


def observation_keys(spec: Any) -> list[str]:
    """Sensors' names, where they tell the sensors apart."""
    names = [str(getattr(each, "name", None) or "") for each in spec.observation_specs]
    if all(names) and len(set(names)) == len(names):
        return names
    return (
        [""] if len(names) == 1 else [f"{index} {name}".strip() for index, name in enumerate(names)]
    )


def describe(config: events.Config, learner: Any, agents: int) -> None:
    """What is filled in before anything fails is kept."""
    config.facts = facts = Facts(
        dialect=DIALECT,
        counts_env_steps=True,
        keeps_episode_window=False,
        counts_nonfinite=True,
        episodes_name_their_env=True,
        measures_policy_change=True,
    )
    settings = learner.trainer_settings.as_dict()
    config.algorithm = str(settings["trainer_type"]).upper()
    config.total_steps = int(settings["max_steps"])
    own = settings.pop("hyperparameters")
    config.hyperparameters = values = {**own, **dict(_flat(settings)), _AGENTS: agents}
    values["seed"] = int(learner.seed)
    facts.has_replay_buffer = "buffer_init_steps" in own
    facts.on_policy = not facts.has_replay_buffer
    names = dict(_SETTINGS)
    if facts.on_policy:
        values[names[Setting.ROLLOUT_STEPS]] = math.ceil(own["buffer_size"] / agents)
    else:
        names[Setting.REPLAY_SIZE] = "buffer_size"
    facts.settings = {setting.key: name for setting, name in names.items() if name in values}
    facts.has_normalising_layer = bool(values.get("network_settings.normalize"))

    spec = learner.policy.behavior_spec
    shapes = [[*map(int, each.shape)] for each in spec.observation_specs]
    facts.observation_shapes = sorted(zip(observation_keys(spec), shapes, strict=True))
    config.observation_space = ", ".join(f"{k} {s}".strip() for k, s in facts.observation_shapes)
    config.action_space = str(spec.action_spec)
    facts.action_branches = [*map(int, spec.action_spec.discrete_branches)]
    if size := int(spec.action_spec.continuous_size):
        facts.actions_are_squashed = not learner.policy.actor.action_model.clip_action
        facts.action_half_range = half = 1.0 if facts.actions_are_squashed else CLIPPED_AT
        facts.action_box = [(-half, half)] * size


def _flat(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        name = f"{prefix}{getattr(key, 'value', key)}"
        if isinstance(value, Mapping):
            yield from _flat(value, f"{name}.")
        elif value is not None:
            yield name, value
