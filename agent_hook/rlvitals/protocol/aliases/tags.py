"""Look tags up in the table of `frameworks.py`. What is found here is no guess."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from rlvitals.protocol import signals
from rlvitals.protocol.aliases.frameworks import ENTROPY, FRAMEWORKS, UNKNOWN, Framework
from rlvitals.protocol.aliases.sb3 import UNREAD_TAGS


@dataclass(frozen=True)
class Role:
    """A tag's values, times `sign`, are those of `signal`."""

    signal: str | None = None
    sign: float = 1.0
    # Of several tags for one signal, the one with the lowest is best.
    rank: int = 0

    @classmethod
    def of(cls, meaning: str, rank: int = 0) -> "Role":
        if meaning == ENTROPY:
            return cls(signals.NEGATIVE_ENTROPY, -1.0, rank)
        return cls(meaning, 1.0, rank)


def role_in(framework: Framework, tag: str) -> Role:
    for meaning, patterns in framework.signals.items():
        for rank, pattern in enumerate([patterns] if isinstance(patterns, str) else patterns):
            if re.fullmatch(pattern, tag):
                return Role.of(meaning, rank)
    return Role()


def is_foreign(tag: str) -> bool:
    """Whether it is worth looking up. The first look has every framework's patterns compiled."""
    return not (tag.startswith("vitals/") or tag in signals.DECLARED or tag in UNREAD_TAGS)


@lru_cache(maxsize=2**14)
def role(tag: str) -> Role:
    """What a tag means, whoever wrote it."""
    roles = (role_in(each, tag) for each in FRAMEWORKS if not each.has_common_tags)
    return next((each for each in roles if each.signal), Role())


@lru_cache(maxsize=2**14)
def _betrays(tag: str) -> int:
    """The place in the table of the first framework that this tag is a sign of."""
    for place, framework in enumerate(FRAMEWORKS):
        known_by = framework.known_by
        if re.fullmatch(known_by, tag) if known_by else role_in(framework, tag).signal:
            return place
    return len(FRAMEWORKS)


def writer_of(tags: Collection[str]) -> Framework:
    return (*FRAMEWORKS, UNKNOWN)[min(map(_betrays, tags), default=-1)]
