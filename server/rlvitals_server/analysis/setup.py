"""How an attempt was set up, in terms that hold for any trainer."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rlvitals.protocol.aliases.idioms import DIALECTS, Idioms
from rlvitals.protocol.aliases.settings import recognised
from rlvitals.protocol.aliases.sources import implied_facts
from rlvitals.protocol.events import Config, Snapshot
from rlvitals.protocol.facts import Facts, Setting
from rlvitals_server.analysis.events import read


@dataclass(frozen=True)
class Setup:
    source: str = "run"
    first_step: int = 0
    start_counter: int = 0
    # As they were sent and stored
    sent_config: dict[str, Any] = field(default_factory=dict)
    sent_state: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def config(self) -> Config:
        return read(Config, self.sent_config)

    @cached_property
    def start_state(self) -> Snapshot:
        return read(Snapshot, self.sent_state)

    @cached_property
    def facts(self) -> Facts:
        return self.config.facts or implied_facts(self.source, self.config, read)

    @property
    def idioms(self) -> Idioms:
        return DIALECTS.get(self.facts.dialect) or Idioms()

    @cached_property
    def _names(self) -> dict[str, str]:
        declared = self.facts.settings
        return recognised(self.config.hyperparameters) if declared is None else declared

    def name_of(self, setting: Setting) -> str:
        """The trainer's own name for it, or else plain words."""
        return self._names.get(setting.key, setting.value)

    def has(self, setting: Setting) -> bool:
        return setting.key in self._names

    def may_have(self, setting: Setting) -> bool:
        """False only if the trainer has listed its settings, and this is not one of them."""
        return self.facts.settings is None or self.has(setting)

    def value(self, setting: Setting) -> Any:
        stated = self.config.hyperparameters.get(self._names.get(setting.key, ""))
        # A script may state the envs of all its ranks.
        return (self.facts.envs or stated) if setting is Setting.ENVS else stated

    def setting(self, setting: Setting) -> float | None:
        """Its value, if that is a number."""
        value = self.value(setting)
        return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None

    def count(self, setting: Setting, most: int) -> int | None:
        value = self.setting(setting)
        return int(value) if value and 1 <= value <= most else None

    @property
    def came_trained(self) -> bool:
        """Not the opposite of `is_untrained`, since neither may be known."""
        return bool((weights := self.start_state.weights) and weights.fresh is False)

    @property
    def is_untrained(self) -> bool:
        return bool((weights := self.start_state.weights) and weights.fresh)

    def rollout_steps(self, if_unknown: int = 0) -> float:
        """Over all envs. `if_unknown` stands in for the steps of each."""
        in_each = self.setting(Setting.ROLLOUT_STEPS) or if_unknown
        return in_each * (self.setting(Setting.ENVS) or 1)

    def stated(self, setting: Setting) -> str:
        """Its name, with the run's own value if that is known."""
        name, value = self.name_of(setting), self.setting(setting)
        return name if value is None else f"{name} (now {value:g})"

    def lower(self, setting: Setting) -> str:
        """Advice to lower it, with numbers if they are known."""
        name, value = self.name_of(setting), self.setting(setting)
        if value is None or value <= 0:
            return f"Lower {name}."
        return f"Lower {name} from {value:g} to about {value / 10:g}."

    def action_name(self, index: float) -> str:
        """Of a continuous action."""
        names = self.facts.action_names
        return names[int(index)] if 0 <= index < len(names) else f"action {index:.0f}"

    @property
    def planned_end(self) -> int | None:
        """The run step at which this attempt means to stop."""
        total = self.config.total_steps
        return self.first_step + total - self.start_counter if total else None
