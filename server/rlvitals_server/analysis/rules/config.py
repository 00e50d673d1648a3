"""The rules in force: the built-in ones as the user's TOML file tunes them, and the user's own."""

import difflib
import hashlib
import sys
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from rlvitals.protocol import signals
from rlvitals.version import __version__
from rlvitals_server.analysis.rules.base import Rule, RuleSettings
from rlvitals_server.analysis.rules.builtin import all_rules
from rlvitals_server.analysis.rules.need import Need, points
from rlvitals_server.analysis.rules.threshold import Threshold, ThresholdSettings
from rlvitals_server.errors import UserError, reason_of
from rlvitals_server.text import encoding_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

S = TypeVar("S", bound=RuleSettings)


@dataclass(frozen=True)
class Entry:
    name: str
    rule: type[Rule]
    settings: RuleSettings
    reads: tuple[str, ...]

    @property
    def spans(self) -> bool:
        return self.rule.spans_models

    @cached_property
    def needs(self) -> tuple[Need, ...]:
        if self.rule.needs is not None:
            return self.rule.needs
        return (points(*self.reads),) if self.reads else ()

    @property
    def description(self) -> str:
        return (self.rule.__doc__ or "").splitlines()[0]

    def concerns(self, series: Set[str], event_kinds: Set[type]) -> bool:
        if self.rule.reads_everything:
            return True
        return not (series.isdisjoint(self.reads) and event_kinds.isdisjoint(self.rule.hears))

    def make(self, state: dict[str, Any]) -> Rule:
        return self.rule(self.settings, state)


@dataclass(frozen=True)
class RuleBook:
    entries: list[Entry]

    @cached_property
    def fingerprint(self) -> str:
        settings = [(entry.name, entry.settings.model_dump()) for entry in self.entries]
        return hashlib.sha256(repr((__version__, settings)).encode()).hexdigest()[:16]

    @cached_property
    def consulted(self) -> set[str]:
        return {signals.WALL_TIME, *(name for e in self.entries for name in e.rule.consults)}


def load_rule_book(path: Path) -> RuleBook:
    try:
        data = path.read_bytes()
        return rule_book(tomllib.loads(data.decode(encoding_of(data)).removeprefix("\ufeff")))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UserError) as error:
        raise UserError(f"{path}: {error}") from None


def rule_book(document: dict[str, Any]) -> RuleBook:
    _reject_unknown("", document, ("rules", "thresholds"))
    tuning, thresholds = document.get("rules", {}), document.get("thresholds", [])
    if not isinstance(tuning, dict):
        raise UserError("rules: must be written as [rules.NAME]")
    if not isinstance(thresholds, list):
        raise UserError("thresholds: must be written as [[thresholds]]")
    built_in = {rule.name: rule for rule in all_rules()}
    _reject_unknown("rules.", tuning, built_in)
    entries = [
        Entry(
            name, rule, _checked(rule.Settings, tuning.get(name, {}), f"rules.{name}"), rule.reads
        )
        for name, rule in built_in.items()
    ]
    for index, table in enumerate(thresholds):
        settings = _checked(ThresholdSettings, table, f"thresholds[{index}]")
        if any(entry.name == settings.name for entry in entries):
            raise UserError(f"thresholds[{index}].name: another rule is called {settings.name}")
        entries.append(Entry(settings.name, Threshold, settings, (settings.series,)))
    return RuleBook(entries)


def _checked(model: type[S], table: Any, key: str) -> S:
    if not isinstance(table, dict):
        raise UserError(f"{key}: must be a table; to turn a rule off, set enabled = false in it")
    _reject_unknown(f"{key}.", table, model.model_fields)
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, (key, *problem["loc"])))
        raise UserError(f"{place}: {reason_of(problem)}") from None


def _reject_unknown(prefix: str, given: Iterable[str], known: Iterable[str]) -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, list(known), n=1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            raise UserError(f"{prefix}{key}: unknown key; {hint}")
