"""The most that a run's rewards could add up to."""

import math
from typing import Any

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Facts, Setting
from rlvitals_server.analysis.rules.window import Window

# Stands in for 1 / (1 - γ) where γ is 1 or unknown.
LONG_HORIZON = 10_000
# As much as scripts are known to scale their rewards by, or to scale tiny ones to.
RESHAPING, RESHAPED_TO = 100, 10.0
# With this share of the most entropy, a discrete policy can hardly prefer an action.
NEARLY_UNIFORM = 0.9


def note_first_temperature(state: dict[str, Any], window: Window, step: int) -> None:
    if state.get("first_temperature") is None and window.has_had(signals.LOGGED_TEMPERATURE):
        state["first_temperature"] = window.before(signals.LOGGED_TEMPERATURE, step)


def target_may_be_out_of_reach(window: Window) -> bool:
    """A squashed policy has an entropy of at most 0.69 for each action, and can well have half."""
    target, facts = window.attempt.setting(Setting.TARGET_ENTROPY) or 0, window.attempt.facts
    return target > 0.69 / 2 * len(facts.action_box) + NEARLY_UNIFORM * uniform_entropy(facts)


def uniform_entropy(facts: Facts) -> float:
    """Of the discrete actions."""
    return sum(math.log(size) for size in facts.action_branches if size > 0)


def largest(
    state: dict[str, Any], window: Window, step: int, as_paid: bool = False
) -> float | None:
    """max|r| / (1 - γ), plus what an entropy term can rightly add.

    With `as_paid`, the trainer is taken to leave the env's rewards as they are.
    """
    reward = window.peak_before(signals.REWARD_ABS_MAX, step)
    if reward is None:
        return None
    # With no reward yet, values are the network's own noise.
    if not reward or window.attempt.facts.relabels_rewards:
        reward = max(reward, 1.0)
    if window.attempt.facts.may_reshape_rewards and not as_paid:
        reward = max(reward * RESHAPING, RESHAPED_TO)
    entropy = 2 * max(1.0, abs(window.attempt.setting(Setting.TARGET_ENTROPY) or 0))
    bonus = entropy * (window.peak_before(signals.LOGGED_TEMPERATURE, step) or 0.0)
    # The temperature follows Q up, so a bound that followed it would never be crossed. It has
    # reason to rise only until it matches the rewards, unless its target is what drives it.
    if not target_may_be_out_of_reach(window):
        bonus = min(bonus, max(reward, entropy * (state.get("first_temperature") or 0.0)))
    gamma = window.attempt.setting(Setting.DISCOUNT)
    horizon = 1 / (1 - gamma) if gamma is not None and 0 <= gamma < 1 else LONG_HORIZON
    return max(1.0, (reward + bonus) * horizon)
