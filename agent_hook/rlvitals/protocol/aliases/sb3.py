"""The facts that follow from Stable-Baselines3's classes and settings.

The callback declares them. For what a 0.1.0 trainer sent, the server works them out the same way.
"""

import re
from dataclasses import dataclass, field

from rlvitals.protocol.aliases.settings import recognised
from rlvitals.protocol.events import Config
from rlvitals.protocol.facts import Facts, Setting

SOURCE = "sb3"
LIBRARIES = ("stable_baselines3", "sb3_contrib")
# What it logs beside our declared signals, and no rule reads.
UNREAD_TAGS = frozenset(
    [f"time/{tag}" for tag in ("fps", "iterations", "episodes", "time_elapsed", "total_timesteps")]
    + [f"train/{tag}" for tag in ("n_updates", "clip_range", "policy_gradient_loss")]
    + [f"train/{tag}" for tag in ("policy_loss", "actor_loss", "ent_coef_loss")]
    + ["rollout/exploration_rate", "rollout/success_rate"]
)


@dataclass
class Traits:
    """What the callback found out about the model. The names are those of the wire."""

    lineage: list[str] = field(default_factory=list)  # its class, and those that it derives from
    observation_shapes: list[tuple[str, list[int]]] = field(default_factory=list)
    plain_evaluation: bool = False
    squashed: bool = False
    action_branches: list[int] = field(default_factory=list)
    action_half_range: float | None = None


def facts_of(config: Config, traits: Traits) -> Facts:
    classes, hyperparameters = set(traits.lineage), config.hyperparameters
    settings, is_masked = recognised(hyperparameters), "MaskablePPO" in classes
    # Where there is a target entropy, `ent_coef` is the temperature.
    if Setting.TARGET_ENTROPY.key in settings and Setting.ENTROPY_BONUS.key in settings:
        settings[Setting.TEMPERATURE.key] = settings.pop(Setting.ENTROPY_BONUS.key)
    contrib = config.versions.get("sb3_contrib", "")
    release = tuple(int(number) for number in re.findall(r"\d{1,9}", contrib)[:2])
    rejects_rounding = is_masked and len(release) == 2 and release < (2, 8)
    return Facts(
        settings=settings,
        dialect=SOURCE,
        counts_env_steps=True,
        on_policy="OnPolicyAlgorithm" in classes,
        has_replay_buffer="OffPolicyAlgorithm" in classes,
        relabels_rewards=hyperparameters.get("replay_buffer_class") == "HerReplayBuffer",
        actions_are_squashed=traits.squashed,
        action_branches=traits.action_branches,
        action_half_range=traits.action_half_range,
        observation_shapes=traits.observation_shapes,
        counts_nonfinite=True,
        measures_replay_memory=True,
        episodes_name_their_env=True,
        # PPO itself skips the normalisation for a minibatch of one.
        normalises_single_samples=is_masked or "RecurrentPPO" in classes,
        evaluates_without_masks=is_masked and traits.plain_evaluation,
        rejects_rounding=("sb3-contrib", contrib, "2.8.0") if rejects_rounding else None,
    )
