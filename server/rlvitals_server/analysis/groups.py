"""What can be said of a group of runs, and of several groups together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rlvitals_server.analysis import seeds
from rlvitals_server.analysis.rules.learning import Learning
from rlvitals_server.text import compact, listed, number

# How often settings that are alike may be told apart.
RISK = 0.05
MOST_FAULTS = 2
MOST_NAMED = 3
_IN_A_DIP = "in a dip"
_STANDINGS: dict[Learning, str] = {
    "improving": "improving",
    "flat": "flat",
    "fallen": "fallen",
    "too_early": "too early to tell",
    "unknown": "with no reward",
}


@dataclass(frozen=True)
class Fault:
    """The first cause of a run's gravest open alarm."""

    cause: str
    title: str
    step: int
    severity: str


@dataclass(frozen=True)
class Member:
    id: int
    name: str
    seed: int | None
    env: str | None
    is_running: bool
    learning: Learning
    fault: Fault | None
    final_reward: float | None
    is_dipping: bool = False

    @property
    def standing(self) -> str:
        return _IN_A_DIP if self.is_dipping else _STANDINGS[self.learning]


@dataclass(frozen=True)
class Group:
    name: str
    members: Sequence[Member]

    @cached_property
    def rewards(self) -> tuple[float, ...]:
        """Those of failed runs too: leaving them out would flatter a setting that often fails."""
        return tuple(m.final_reward for m in self.members if m.final_reward is not None)

    @cached_property
    def estimate(self) -> seeds.Estimate | None:
        return seeds.estimate(self.rewards) if self.rewards else None

    def label(self, member: Member) -> str:
        has_own_seed = sum(other.seed == member.seed for other in self.members) == 1
        if member.seed is not None and has_own_seed:
            return f"seed {member.seed}"
        return member.name.removeprefix(f"{self.name}/")

    def summary(self) -> str:
        """As in "3 of 4 improving; seed 2: the policy's noise σ is exploding at 41k"."""
        # A run that has failed may not have had time to show it in its reward.
        tally = {
            words: sum(m.standing == words and not m.fault for m in self.members)
            for words in (*_STANDINGS.values(), _IN_A_DIP)
        }
        (count, words), *rest = [(n, key) for key, n in tally.items() if n] or [(0, "improving")]
        counts = [
            f"{count:,} of {len(self.members):,} {words}",
            *(f"{n:,} {key}" for n, key in rest),
        ]
        by_cause: dict[str, list[tuple[Member, Fault]]] = {}
        for member in self.members:
            if member.fault:
                by_cause.setdefault(member.fault.cause, []).append((member, member.fault))
        faults = sorted(by_cause.values(), key=len, reverse=True)
        parts = [", ".join(counts), *map(self._fault, faults[:MOST_FAULTS])]
        if others := sum(map(len, faults[MOST_FAULTS:])):
            parts.append(f"{others:,} more with another fault")
        return "; ".join(parts)

    def _fault(self, alike: list[tuple[Member, Fault]]) -> str:
        title, first = alike[0][1].title, compact(min(fault.step for _, fault in alike))
        if any(fault.title != title for _, fault in alike):  # each has its own figures
            title = alike[0][1].cause.replace("_", " ")
        elif title.partition(" ")[0].istitle():
            title = title[0].lower() + title[1:]
        who = f"{len(alike):,} runs"
        if len(alike) <= MOST_NAMED:
            who = ", ".join(self.label(member) for member, _ in alike)
        return f"{who}: {title}{' at' if len(alike) == 1 else ', first at'} {first}"


def conclusion(groups: Sequence[Group]) -> str:
    """Whether the seeds show the highest final reward to be more than luck."""
    scored = [(group.estimate.iqm, group) for group in groups if group.estimate]
    if len(scored) < 2:
        return ""
    if len({member.env for _, group in scored for member in group.members} - {None}) > 1:
        return "These runs are on different envs, so their rewards are not ranked."
    (level, best), *others = sorted(scored, key=lambda pair: -pair[0])
    # The best was picked after the fact, so any pair of groups could have been the one.
    risk = RISK / math.comb(len(scored), 2)
    behind, alike, few = [], [], []
    for _, group in others:
        if seeds.least_chance(len(best.rewards), len(group.rewards)) > risk:
            few.append(group.name)
        elif seeds.chance(best.rewards, group.rewards) <= risk:
            behind.append(group.name)
        else:
            alike.append(group.name)
    is_growing = any(member.is_running for _, group in scored for member in group.members)
    reward = "reward so far" if is_growing else "final reward"
    sentences = [f"{best.name} has the highest {reward}, {number(level)}."]
    if behind:
        sentences.append(f"It is ahead of {listed(behind)} by more than chance.")
    if alike:
        sentences.append(
            f"Its lead over {listed(alike)} may be chance: too few seeds to tell, as they overlap."
        )
    if few:
        enough = next(size for size in range(2, 99) if seeds.least_chance(size, size) <= risk)
        sentences.append(
            f"There are too few seeds to tell it from {listed(few)}: that takes {enough} of each."
        )
    return " ".join(sentences)
