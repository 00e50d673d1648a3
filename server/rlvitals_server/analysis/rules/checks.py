"""What a green rests on: for each rule, whether it could judge the run, and what it found."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rlvitals_server.analysis.rules import need
from rlvitals_server.analysis.rules.base import RANK
from rlvitals_server.analysis.rules.config import Entry, RuleBook
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.rules.quiet import SUSPICION
from rlvitals_server.text import number

State = Literal["passed", "failed", "waiting", "no_signal", "not_applicable"]

_OF_FROZEN_WEIGHTS = ("frozen_weights", "undone_updates", "updates_stopped")
NOT_JUDGED = "This rule is newer than the run's last data: `rlvitals rejudge` applies it."


@dataclass(frozen=True)
class Check:
    rule: str
    state: State
    reason: str


def checks(book: RuleBook, state: dict[str, Any], run: need.Available) -> Iterator[Check]:
    """`state` is the engine's."""
    states = state.get("rules", {})
    # An exception may show a fault that the rule of that name did not see.
    blamed = {each.get("causes", {}).get(key) for each in states.values() for key in each["open"]}
    for entry in book.entries:
        outcome, reason = _outcome(entry, states.get(entry.name), run)
        if outcome == "passed" and entry.name in blamed:
            outcome, reason = "failed", entry.description
        yield Check(entry.name, outcome, reason)


def _outcome(entry: Entry, state: dict[str, Any] | None, run: need.Available) -> tuple[State, str]:
    if not entry.settings.enabled:
        return "not_applicable", "It is turned off in the rules file."
    still_open = (state or {}).get("open", {}).values()
    if any(RANK[severity] >= RANK[entry.rule.fails_at] for severity in still_open):
        return "failed", entry.description
    lacks = [lack for needed in entry.needs if (lack := needed(run))]
    if lacks:
        return max(lacks, key=lambda lack: (lack[0] == "not_applicable", lack[0] == "no_signal"))
    if state is None and any(map(run.points.get, entry.reads)):
        return "waiting", NOT_JUDGED
    if SUSPICION in (state or {}):
        return (
            "waiting",
            f"There are signs of this, but too briefly to be sure: {entry.description}",
        )
    return "passed", f"No sign of this: {entry.description}"


def tally(found: Iterable[Check]) -> dict[str, int]:
    return dict(Counter(check.state for check in found))


def are_weights_frozen(found: Iterable[Check]) -> bool:
    return any(check.state == "failed" and check.rule in _OF_FROZEN_WEIGHTS for check in found)


def headline(
    standing: Standing,
    counts: Mapping[str, int] | None,
    is_running: bool,
    weights: Literal["not finite", "frozen"] | None = None,
) -> str:
    """Such as "Improving: 9 → 120. 31 checks passed; 4 could not run"."""
    if counts is None:
        return "Not checked yet" if is_running else "Not checked by this release"
    waiting = counts.get("waiting", 0) if is_running else 0
    blind = counts.get("no_signal", 0) + counts.get("waiting", 0) - waiting
    outcomes = [
        (counts.get("failed", 0), "failed"),
        (counts.get("passed", 0), "passed"),
        (waiting, "waiting"),
        (blind, "could not run"),
    ]
    (count, word), *rest = [each for each in outcomes if each[0]] or [(0, "passed")]
    parts = [f"{count} check{'' if count == 1 else 's'} {word}", *(f"{n} {w}" for n, w in rest)]
    return f"{_progress(standing, is_running, weights)}. {'; '.join(parts)}"


def _progress(standing: Standing, is_running: bool, weights: str | None) -> str:
    first, best, recent = (number(x or 0) for x in (standing.first, standing.best, standing.recent))
    of = "" if standing.measure == "reward" else f"{standing.measure} "
    # These cannot learn, though the reward may rise, as it does when exploration decays.
    if weights and standing.learning not in ("fallen", "flat"):
        curve = f", {standing.measure} {first} → {recent}" if standing.improving else ""
        return f"Weights {weights}{curve}"
    if standing.is_dipping:
        return f"{'In' if is_running else 'Ended in'} a dip: {of}{best} → {recent}"
    flat = "No sure gain" if standing.seems_higher else "Not improving"
    has_moved = not is_running and (standing.seems_higher or standing.has_worsened)
    so_far = f": {of}{first} → {recent}" if has_moved else ""
    return {
        "improving": f"Improving: {of}{first} → {recent}",
        "fallen": f"Fallen: {of}{best} → {recent}",
        "flat": f"{flat}: {of}{first} → {recent}",
        "too_early": f"Too {'early' if is_running else 'short'} to tell whether it learns{so_far}",
        "unknown": "No reward to judge",
    }[standing.learning]
