"""The before-and-after table of a restart, from the trainer's snapshots of its state."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from rlvitals.protocol.events import Config, Snapshot, Weights

Origin = Literal["same", "earlier", "later", "fresh", "other"]

_NUMBERS = (
    "step",
    "learning_rate",
    "exploration_rate",
    "ent_coef",
    "replay_buffer",
    "episode_window",
)
_ORIGINS: dict[Origin, str] = {
    "same": "the same weights",
    "earlier": "an earlier state",
    "later": "a later state than the last that was reported",
    "fresh": "fresh weights",
    "other": "other weights, of unknown origin",
}
_ENVS = {
    "continued": "the episodes went on",
    "reset": "the same envs, reset; their inner state is not observed",
    "rebuilt": "new envs; their inner state is not observed",
}


@dataclass(frozen=True)
class Comparison:
    field: str
    before: Any
    after: Any
    changed: bool
    note: str = ""


def weights_origin(before: Snapshot, after: Snapshot) -> Origin | None:
    old, new = before.weights, after.weights
    if new is None:
        return None
    if old and old.digest == new.digest:
        return "same"
    if new.updates == 0 if new.fresh is None else new.fresh:
        return "fresh"
    if old is None or old.updates is None or not new.updates:
        return "other"
    if new.updates == old.updates:  # a crash in mid-update changes the weights, not yet their count
        return "earlier" if old.finite is False else "other"
    # A killed trainer's last snapshot may be older than the checkpoint, but its counter is not.
    rewound = 0 < (after.step or 0) < (before.step or 0)
    return "earlier" if new.updates < old.updates or rewound else "later"


def explores_more(old: float, new: float) -> bool:
    """Of epsilon, before and after."""
    return new > old + 0.1


def _weights(before: Snapshot, after: Snapshot) -> list[Comparison]:
    origin = weights_origin(before, after)
    if origin is None or after.weights is None:
        return []

    def described(weights: Weights) -> str:
        updates = weights.updates or (0 if weights.fresh else weights.updates)
        count = "updates not counted" if updates is None else f"{updates:,} updates"
        return f"{count}{', not finite' if weights.finite is False else ''}"

    old, new = before.weights and described(before.weights), described(after.weights)
    if before.weights and before.weights.fresh and before.weights.updates is None:
        old = None  # a log shows how they began, and not what became of them
    return [Comparison("weights", old, f"{origin} ({new})", origin != "same", _ORIGINS[origin])]


def _counted(
    before: Snapshot, after: Snapshot, field: str, key: str, unit: str
) -> list[Comparison]:
    """State that builds up, and so has a count that says how much of it there is."""
    old, new = getattr(before, field), getattr(after, field)
    if not old and not new:
        return []
    had, has, initial = getattr(old, key, None), getattr(new, key, None), getattr(new, "initial", 0)
    note = unit
    if old and not new:
        note = "no longer there"
    elif had and has is not None and has < had:
        note = f"{unit}; {'an earlier state' if has > initial else 'fresh'}"
    # Resetting the envs shows a normaliser one more observation from each, which changes nothing.
    kept = had is not None and has is not None and 0 <= has - had <= initial
    return [Comparison(field, had, has, not kept, note)]


def _differs(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return not math.isclose(old, new, rel_tol=1e-6)
    return bool(old != new)


def table(
    before: Snapshot, after: Snapshot, old_config: Config, new_config: Config
) -> list[Comparison]:
    """Every piece of state that is known, and the hyperparameters and versions that differ."""
    pairs = {name: (getattr(before, name), getattr(after, name)) for name in _NUMBERS}
    plain = {
        name: Comparison(name, *pair, _differs(*pair))
        for name, pair in pairs.items()
        if None not in pair
    }
    rows = [plain.pop("step")] if "step" in plain else []
    rows += _weights(before, after)
    rows += _counted(before, after, "optimizer", "steps", "gradient steps")
    rows += plain.values()
    rows += _counted(before, after, "vec_normalize", "count", "samples behind its statistics")
    if envs := after.envs:
        rows.append(Comparison("envs", "running", envs, envs != "continued", _ENVS[envs]))
    for name in ("seed", "wrappers", "git_commit"):
        old, new = getattr(old_config, name), getattr(new_config, name)
        if None not in (old, new) and old != new:
            rows.append(Comparison(name, old, new, True))
    for group in ("hyperparameters", "wrapper_settings", "versions"):
        old, new = getattr(old_config, group), getattr(new_config, group)
        if not (old and new):
            continue
        # A library that only one of the two processes happened to import has not changed.
        names = old.keys() & new.keys() if group == "versions" else old.keys() | new.keys()
        suspects = () if old == new else names
        differing = sorted(name for name in suspects if _differs(old.get(name), new.get(name)))
        rows += [
            Comparison(f"{group}.{name}", old.get(name), new.get(name), True) for name in differing
        ]
        if not differing and group != "wrapper_settings":
            rows.append(Comparison(group, len(names), len(names), False, "all the same"))
    return rows
