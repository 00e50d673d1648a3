"""Notice that a script has turned to another of the agents that it made beforehand."""

import weakref
from types import CodeType
from typing import TYPE_CHECKING

from rlvitals.integrations.torch_loop import script
from rlvitals.recording.identity import Identity

if TYPE_CHECKING:
    from torch.optim import Optimizer

# A training that has ended and may go on: its run, and its count of steps.
Paused = tuple[Identity, int]

# Agents that take shorter turns would each be cut into countless attempts.
FEWEST_CYCLES = 8
MIXED = "Several agents take turns in it, and their steps and episodes are counted as one's."


class Agents:
    """It has if a function that acted with the training's optimiser at hand has others instead."""

    def __init__(self) -> None:
        self.made: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        # Whether another agent is acting. Only a step of its optimiser shows that it is trained.
        self.is_in_doubt = self.wants_a_look = False
        self._others: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._stepped: dict[int, weakref.ref[Optimizer]] = {}
        # By function, the ids of its variables through which the training's optimisers were found.
        self._holders: dict[CodeType, set[int]] = {}
        self._waiting: weakref.WeakKeyDictionary[Optimizer, Paused] = weakref.WeakKeyDictionary()

    @property
    def resumed(self) -> Paused | None:
        """The earlier training of the other agent."""
        return next(filter(None, map(self._waiting.get, self._others)), None)

    def forget(self, ended: Paused | None = None) -> None:
        """Another training begins."""
        if ended:
            self._waiting.update(dict.fromkeys(self._own(), ended))
        self.is_in_doubt, self._stepped, self._holders = False, {}, {}
        self._others.clear()

    def _own(self) -> "list[Optimizer]":
        return [each for reference in self._stepped.values() if (each := reference()) is not None]

    def learn_holders(self, acting: CodeType) -> None:
        """At a step of the training's own, from that function."""
        self.wants_a_look = False
        if len(self._stepped) < len(self.made):
            held = _optimizers_at_hand().items()
            if holders := {key for key, found in held if self._stepped.keys() & map(id, found)}:
                self._holders[acting] = holders

    def has_changed(self, resetting: CodeType, cycles: int) -> bool:
        """Whose turn it is. `cycles` is how often the training has acted and then learnt."""
        if not (holders := self._holders.get(resetting)):
            return False
        from rlvitals.integrations.torch_loop.networks import parameters_of

        before, others = {*self._others}, []
        if holders.isdisjoint(map(id, script.innermost_scope().values())):
            others = [each for found in _optimizers_at_hand().values() for each in found]
            if {*map(id, parameters_of(self._own()))} & {*map(id, parameters_of(others))}:
                others = []
        self._others = weakref.WeakSet(others)
        self.is_in_doubt = bool(others) and cycles >= FEWEST_CYCLES
        return before != {*others}

    def owner_of(self, stepped: "Optimizer") -> "list[Optimizer]":
        """The optimisers of the other agent, if this is one of them."""
        if stepped not in self._others:
            return []
        return [stepped, *(each for each in self._others if each is not stepped)]

    def note_step(self, optimizer: "Optimizer") -> bool:
        """Returns whether it is another agent's, whose turn was too short for a run of its own."""
        self.is_in_doubt = False
        if id(optimizer) in self._stepped:
            return False
        self._stepped[id(optimizer)], self.wants_a_look = weakref.ref(optimizer), True
        return optimizer in self._others


def _optimizers_at_hand() -> "dict[int, list[Optimizer]]":
    """By the id of the variable's value that leads to them."""
    from torch.optim import Optimizer

    return {
        id(value): [each for _, each in script.variables(Optimizer, scope={name: value}).values()]
        for name, value in script.innermost_scope().items()
    }
