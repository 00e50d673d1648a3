"""Which run an attempt belongs to."""

import os
import secrets
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from rlvitals.guest import harmless
from rlvitals.protocol import wire
from rlvitals.protocol.aliases.tuners import trial_number

DEFAULT_PROJECT = "default"
GROUP_VARIABLE = "RLVITALS_GROUP"
MOST_TAGS = 50


@dataclass(frozen=True)
class Identity:
    name: str
    project: str = DEFAULT_PROJECT
    resume: bool = True
    group: str | None = None
    # Attempts with one key stay in one run, even if the server had to give it another name.
    run_key: str = field(default_factory=lambda: secrets.token_hex(12))
    # The key is an earlier training's. If that run has been renamed, it is the name that counts.
    new_training: bool = False


def check_name(argument: str, name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be a string, not {type(name).__name__}")
    if not name.strip() or len(name) > wire.MAX_NAME_LENGTH:
        raise ValueError(f"{argument} must have 1 to {wire.MAX_NAME_LENGTH} characters")


def checked_group(group: str | None) -> str | None:
    if group is not None:
        check_name("group", group)
    elif group := os.environ.get(GROUP_VARIABLE, "").strip() or None:
        check_name(GROUP_VARIABLE, group)
    return group


def checked_tags(tags: Iterable[str] | None) -> list[str] | None:
    if tags is None:
        return None
    if not isinstance(tags, Iterable):
        raise TypeError(f"tags must be a list of strings, not {type(tags).__name__}")
    listed = [tags] if isinstance(tags, str) else list(tags)
    for tag in listed:
        check_name("a tag", tag)
    if len(listed) > MOST_TAGS:
        raise ValueError(f"tags: a run can have {MOST_TAGS}")
    return list(dict.fromkeys(listed))


def unnamed(stem: str, project: str, group: str | None, seed: int | None) -> Identity:
    """A run of its own. `stem` says what is being trained."""
    numbers = {"trial": harmless(trial_number)(), "seed": seed if group else None}
    own = "-".join(f"{word}{number}" for word, number in numbers.items() if number is not None)
    parts = (group[:150], own or stem[:80]) if group else (stem, own)
    return Identity("/".join(filter(None, parts)), project, resume=False, group=group)


# Identities whose last attempt in this process has ended.
_idle: dict[tuple[str, str | None, str], Identity] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)


def claim(name: str, project: str, resume: bool, group: str | None) -> Identity:
    """A retry loop that makes a new callback each time keeps its key."""
    earlier = _idle.pop((project, group, name), None) if resume else None
    return (
        replace(earlier, new_training=True) if earlier else Identity(name, project, resume, group)
    )


def release(identity: Identity) -> None:
    _idle[identity.project, identity.group, identity.name] = identity
