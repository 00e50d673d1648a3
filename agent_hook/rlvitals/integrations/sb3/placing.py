"""Put each tap where it makes no compiled network compile again."""

from typing import Any

import torch
from torch import nn

from rlvitals.probes import compiled
from rlvitals.probes.shadow import Direct, Method, Shadow


class Placer:
    def __init__(self, model: Any) -> None:
        self._placed: list[Shadow | compiled.Entry] = []
        self._for_updates: list[tuple[nn.Module, dict[str, Method | Direct]]] = []
        # The modules that compiled code runs, when it acts and when it learns.
        self._acting: set[nn.Module] = set()
        self._learning: set[nn.Module] = set()
        networks = [value for value in vars(model).values() if isinstance(value, nn.Module)]
        for module in {inner for network in networks for inner in network.modules()}:
            methods = set(compiled.entries(module))
            is_policy = compiled.eager(module) is compiled.eager(model.policy)
            if "forward" in methods and (is_policy or hasattr(module, "action_log_prob")):
                methods.remove("forward")  # an update calls other methods of these
                self._acting.update(module.modules())
            if methods or isinstance(module, torch.jit.ScriptModule):
                self._learning.update(module.modules())

    @property
    def has_compiled_parts(self) -> bool:
        return bool(self._acting or self._learning)

    def is_compiled(self, module: object) -> bool:
        return isinstance(module, nn.Module) and module in self._acting | self._learning

    def can_visit(self, layer: nn.Module) -> bool:
        """In an update. If not, `place` finds another way, or says that there is none."""
        return not (compiled.entries(layer) or layer in self._learning)

    def place(self, target: Any, **methods: Method | Direct) -> bool:
        """False if one of `methods` is out of reach. In compiled code, they see only updates."""
        for owner in (target, compiled.eager(target)):
            for name in methods.keys() & compiled.entries(owner).keys():
                self._placed.append(compiled.Entry(owner, name, methods.pop(name)))
        if methods and not self.is_compiled(target):
            self._placed.append(Shadow(target, **methods))
        elif methods and target in self._learning:
            return False
        elif methods:
            self._for_updates.append((compiled.eager(target), methods))
        return True

    def begin_eager(self) -> list[Shadow]:
        """The caller removes them before any compiled code runs again."""
        return [Shadow(target, **methods) for target, methods in self._for_updates]

    def remove(self) -> None:
        while self._placed:
            self._placed.pop().remove()
