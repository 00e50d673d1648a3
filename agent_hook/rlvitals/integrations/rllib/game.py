"""What the returns of several agents say of those that learn."""

import math
import re
from collections.abc import Mapping
from typing import Any

from rlvitals.integrations.rllib.runner import Survey, is_trained

ROUNDING = 1e-4
_SUM_OVER_AGENTS = re.compile(r"\bepisode_(return|reward)(?=_(mean|min|max)$)")


def _opponents(algorithm: Any) -> set[str]:
    return {policy for policy in algorithm.config.policies if not is_trained(algorithm, policy)}


class Game:
    """With no `survey` there are no probes, and RLlib's sums are all that is known."""

    def __init__(self, algorithm: Any, survey: Survey | None) -> None:
        self._survey, self._first_opponents = survey, _opponents(algorithm) if survey else set()
        self._is_zero_sum: bool | None = None  # until an agent has won or lost

    def set_apart(self, algorithm: Any, row: dict[str, float]) -> dict[str, float]:
        """A sum that includes opponents' returns must not be taken for the reward curve."""
        if not (self._survey and _opponents(algorithm)):
            return row
        return {_SUM_OVER_AGENTS.sub("all_agents_return", name): row[name] for name in row}

    def is_self_play(self, algorithm: Any, result: Mapping[str, Any]) -> bool:
        """A league has added an opponent, or one's gain is the loss of one that may learn too."""
        if not self._survey:
            return False
        table, opponents = result.get("env_runners", {}), _opponents(algorithm)
        returns = map(abs, table.get("agent_episode_returns_mean", {}).values())
        if self._is_zero_sum is None and (largest := max(returns, default=0)) > 0:
            sums = (table.get(f"episode_return_{end}", math.nan) for end in ("min", "max"))
            self._is_zero_sum = all(abs(each) < ROUNDING * largest for each in sums)
        playing = opponents.intersection(table.get("module_episode_returns_mean", ()))
        if not playing <= self._first_opponents:
            return True
        is_scripted = playing and playing.issubset(self._survey.scripted)
        return bool(
            self._is_zero_sum and table.get("module_episode_returns_mean") and not is_scripted
        )
