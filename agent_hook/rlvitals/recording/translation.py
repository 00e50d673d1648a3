"""Let the rules read what a user logs under another framework's tags."""

import re

from rlvitals.protocol import signals, wire
from rlvitals.protocol.aliases.guesses import guess
from rlvitals.protocol.aliases.tags import Role, is_foreign, role, role_in, writer_of

_OF_EPISODES = (signals.EPISODE_RETURN, signals.REWARD_MEAN)


def _is_plainly_a_return(tag: str) -> bool:
    """As `episode_reward` is. Other names may mean a step's reward, or the sum of the whole run."""
    if not re.search("(?<![a-z])(?i:ep)", tag):
        return False
    meaning = guess(tag)
    return meaning.signal in _OF_EPISODES and not meaning.rank


class Translator:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._unknown: list[str] = []
        # For each signal, the one tag that it is copied from, and its sign.
        self._tags: dict[str, tuple[str, float]] = {}
        self._likely_reward: str | None = None

    def add_signals(self, blocks: list[wire.Block]) -> None:
        """Copy each such series to our signal, unless that is logged too."""
        if new := [n for block in blocks for n in block.columns if n not in self._seen]:
            self._seen.update(new)
            self._learn([*filter(is_foreign, dict.fromkeys(new))])
        tags = self._tags
        if self._likely_reward and not any(n in self._seen or n in tags for n in _OF_EPISODES):
            # A guess never passes for episodes, which probes or `Run.episode` may yet record.
            tags = {signals.LOGGED_REWARD: (self._likely_reward, 1.0), **tags}
        for signal, (tag, sign) in tags.items():
            for block in blocks if signal not in self._seen else ():
                if tag in block.columns:
                    block.columns[signal] = sign * block.columns[tag]

    def _learn(self, tags: list[str]) -> None:
        self._unknown += [tag for tag in tags if not self._take(tag, role(tag))]
        self._likely_reward = self._likely_reward or next(filter(_is_plainly_a_return, tags), None)
        # Tags that anyone might use have a meaning only beside those that betray their writer.
        if tags and (writer := writer_of(self._unknown)).has_common_tags:
            for tag in self._unknown:
                self._take(tag, role_in(writer, tag))

    def _take(self, tag: str, meaning: Role) -> bool:
        if meaning.signal:
            self._tags.setdefault(meaning.signal, (tag, meaning.sign))
        return bool(meaning.signal)
