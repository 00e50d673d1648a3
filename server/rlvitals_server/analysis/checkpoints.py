"""Which of the weights that a trainer has saved are worth going back to.

The trainer keeps a thinned history on its disk and knows nothing of faults. A fault is found long
after it began, and so the choice is made here, from that history and the alerts as they now stand.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlvitals.protocol import events
from rlvitals.protocol.aliases.idioms import DIALECTS
from rlvitals_server.analysis.diagnosis import Diagnosis
from rlvitals_server.analysis.rules.builtin import cause_of
from rlvitals_server.analysis.rules.causes import Family
from rlvitals_server.analysis.setup import Setup

# Each model of a run has a folder, and a run that is resumed in a new process has several.
MOST_FOLDERS, MOST_FILES = 4, 32
SAYS_GO_BACK = re.compile(
    r"\b(?:go back to|restart from|resume from|load) (?:a|an earlier|the last good) checkpoint"
    r"|\broll back\b",
    re.IGNORECASE,
)
# These leave weights that are finite and yet bad.
_DRIFTS = {Family.SCALE, Family.SETTING, Family.DYNAMICS, Family.GRADIENT}
_SPOILS = {*_DRIFTS, Family.BAD_INPUT, Family.NONFINITE, Family.OUTCOME}
_SPARES_THE_WEIGHTS = ("memory_growth", "slowdown")

# As JSON in a run's overview; see `take`.
Folders = list[dict[str, Any]]


class Span(NamedTuple):
    """From the first evidence of a fault until the last of its alerts resolved."""

    since: int
    until: int | None
    drifts: bool


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: str
    normaliser: str | None
    reward: float | None
    error: float
    is_best: bool  # in its folder
    folder: dict[str, Any]

    @property
    def load(self) -> str:
        """The lines of code that load it. Empty if the framework's are not known."""
        if (idioms := DIALECTS.get(self.folder["dialect"])) is None:
            return ""
        lines = [
            (idioms.load_normaliser, self.normaliser),
            *(
                (f"env = {name}(env, ...)", self.normaliser)
                for name in self.folder.get("outer", ())
            ),
            (idioms.load.format(algorithm=self.folder["algorithm"]), self.path),
        ]
        return "\n".join(
            line.replace("(path", f"({_literal(path)}", 1) for line, path in lines if line and path
        )


def _literal(path: str) -> str:
    """A raw string where that can be, so that a path of Windows reads as it is."""
    if path.isprintable() and '"' not in path and not path.endswith("\\"):
        return f'r"{path}"' if "\\" in path else f'"{path}"'
    return repr(path)


def take(folders: Folders, told: events.Checkpoints, attempt: Setup) -> Folders:
    """With what the trainer now says of one folder."""
    others = [folder for folder in folders if folder["path"] != told.folder]
    # Another model may since have added steps to the run, of which this one's counter is unaware.
    known = {row[0]: row[1] for own in folders if own not in others for row in own["files"]}
    offset, config = attempt.first_step - attempt.start_counter, attempt.config
    algorithm = config.algorithm or ""
    folder = {
        "path": told.folder,
        "host": config.host and config.host.name,
        "dialect": attempt.facts.dialect,
        "algorithm": algorithm if algorithm.isidentifier() else "Algorithm",
        "outer": [*filter(str.isidentifier, attempt.facts.reshapers_after_normaliser)],
        "best": told.best,
        "files": [
            [f.name, known.get(f.name, max(0, f.counter + offset)), f.normaliser, f.reward, f.error]
            for f in told.files[-MOST_FILES:]
        ],
    }
    if len(others) >= MOST_FOLDERS:
        champion = best(list(saved(others)), [])
        others.remove(next(each for each in others if not champion or each is not champion.folder))
    return [*others, folder]


def saved(folders: Folders) -> Iterator[Checkpoint]:
    for folder in folders:
        for name, step, normaliser, reward, error in folder["files"]:
            path, beside = folder["path"] + name, normaliser and folder["path"] + normaliser
            yield Checkpoint(step, path, beside, reward, error, name == folder["best"], folder)


def spans(alerts: Sequence[Any], found: Diagnosis[Any]) -> list[Span]:
    """Of the diagnosis, and of any other fault that reaches the weights."""
    chains: dict[int, list[Any]] = {}
    for alert in alerts:
        if alert.id in found.first_causes and alert.cause not in _SPARES_THE_WEIGHTS:
            chains.setdefault(found.first_causes[alert.id], []).append(alert)
    bad = []
    for first_cause, chain in chains.items():
        families = {cause_of(alert.rule, alert.cause).family for alert in chain}
        if families & _SPOILS or first_cause == found.chain[0].id:
            ends = [alert.resolved_step for alert in chain]
            since, until = min(a.since_step for a in chain), None if None in ends else max(ends)
            bad.append(Span(since, until, bool(families & _DRIFTS)))
    return sorted(bad, key=lambda span: (span.since, span.until or 0))


def _outside(checkpoints: Sequence[Checkpoint], bad: Sequence[Span]) -> list[Checkpoint]:
    # A fault that was there from the start has not touched the weights that training began with.
    start = min((each.step for each in checkpoints), default=0)
    return [
        each
        for each in checkpoints
        if not any(
            max(since, min(start, since) + 1) <= each.step and (until is None or each.step < until)
            for since, until, _ in bad
        )
    ]


def last_good(checkpoints: Sequence[Checkpoint], bad: Sequence[Span]) -> Checkpoint | None:
    """The newest that was taken while nothing was going wrong."""
    return max(reversed(_outside(checkpoints, bad)), key=lambda each: each.step, default=None)


def best(
    checkpoints: Sequence[Checkpoint], bad: Sequence[Span], first_reward: float | None = None
) -> Checkpoint | None:
    """Weights that were going wrong must be better than the sound ones by more than luck.

    With no sound ones, they must be better than the run was at first.
    """

    def highest(rivals: Sequence[Checkpoint]) -> Checkpoint | None:
        scored = [each for each in rivals if each.reward is not None]
        return max(scored, key=lambda each: (each.reward, each.step), default=None)

    top = highest([each for each in checkpoints if each.is_best])
    sound = _outside(checkpoints, [span for span in bad if span.drifts])
    if top is None or top in sound:
        return top
    if (safe := highest(sound)) is None:
        return top if first_reward is None or (top.reward or 0) > first_reward else None
    lead = (top.reward or 0) - (safe.reward or 0)
    return top if lead > events.CLEAR_ERRORS * max(top.error, safe.error) else safe
