"""Notice that a script has turned to another of the agents that it made beforehand."""

import weakref
from typing import TYPE_CHECKING

from rlvitals.integrations.torch_loop import script

if TYPE_CHECKING:
    from torch.optim import Optimizer

# Agents that take shorter turns would each be cut into countless runs.
FEWEST_CYCLES = 8
MIXED = "Several agents take turns in it, and their steps and episodes are counted as one's."


class Agents:
    """An agent is known by the optimisers at hand in the function that calls its env."""

    def __init__(self) -> None:
        self.made: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        # Whether another agent is acting. Only a step of its optimiser shows that it is trained.
        self.is_in_doubt = False
        self._others: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._stepped: dict[int, weakref.ref[Optimizer]] = {}

    def forget(self) -> None:
        """Another training has begun."""
        self.is_in_doubt, self._stepped = False, {}
        self._others.clear()

    def has_changed(self, cycles: int) -> bool:
        """Whose turn it is. `cycles` is how often the training has acted and then learnt."""
        if not 0 < len(self._stepped) < len(self.made):
            return False
        from torch.optim import Optimizer

        from rlvitals.integrations.torch_loop.networks import parameters_of

        before = {*self._others}
        if at_hand := [each for _, each in script.variables(Optimizer, innermost=True).values()]:
            trained = parameters_of(filter(None, (each() for each in self._stepped.values())))
            is_other = {*map(id, trained)}.isdisjoint(map(id, parameters_of(at_hand)))
            self._others = weakref.WeakSet(at_hand if is_other else ())
            self.is_in_doubt = is_other and cycles >= FEWEST_CYCLES
        return before != {*self._others}

    def owner_of(self, stepped: "Optimizer") -> "list[Optimizer]":
        """The optimisers of the other agent, if this is the first step of one of them."""
        if not self.is_in_doubt and id(stepped) in self._stepped:
            return []
        others = [*self._others] if stepped in self._others else []
        self.is_in_doubt, self._stepped[id(stepped)] = False, weakref.ref(stepped)
        return [stepped, *(each for each in others if each is not stepped)] if others else []
