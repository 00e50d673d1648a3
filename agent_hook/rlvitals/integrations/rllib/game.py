"""What the returns of several agents say of those that learn."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from rlvitals.integrations.rllib.runner import is_trained

ROUNDING = 1e-4
_SUM_OVER_AGENTS = re.compile(r"\bepisode_(return|reward)(?=_(mean|min|max)$)")


def _opponents(algorithm: Any) -> set[str]:
    return {policy for policy in algorithm.config.policies if not is_trained(algorithm, policy)}


def set_apart(algorithm: Any, row: dict[str, float]) -> dict[str, float]:
    """A sum that includes opponents' returns must not be taken for the reward curve."""
    if not _opponents(algorithm):
        return row
    return {_SUM_OVER_AGENTS.sub("all_agents_return", name): value for name, value in row.items()}


class Game:
    """`scripted` are the policies that have no weights."""

    def __init__(self, scripted: Collection[str]) -> None:
        self._scripted = scripted
        self._is_zero_sum: bool | None = None  # until an agent has won or lost

    def is_self_play(self, algorithm: Any, result: Mapping[str, Any]) -> bool:
        """One's gain is the other's loss, and the other may be getting better too."""
        table = result.get("env_runners", {})
        returns = map(abs, table.get("agent_episode_returns_mean", {}).values())
        if self._is_zero_sum is None and (largest := max(returns, default=0)) > 0:
            sums = (table.get(f"episode_return_{end}", math.nan) for end in ("min", "max"))
            self._is_zero_sum = all(abs(each) < ROUNDING * largest for each in sums)
        opponents = _opponents(algorithm)
        return bool(self._is_zero_sum) and not (opponents and opponents.issubset(self._scripted))
