"""Let the rules read what a user logs under another framework's tags."""

from rlvitals.protocol import wire
from rlvitals.protocol.aliases.tags import Role, is_foreign, role, role_in, writer_of


class Translator:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._unknown: list[str] = []
        # For each signal, the one tag that it is copied from, and its sign.
        self._tags: dict[str, tuple[str, float]] = {}

    def add_signals(self, blocks: list[wire.Block]) -> None:
        """Copy each such series to our signal, unless that is logged too."""
        if new := [n for block in blocks for n in block.columns if n not in self._seen]:
            self._seen.update(new)
            self._learn([*filter(is_foreign, dict.fromkeys(new))])
        for signal, (tag, sign) in self._tags.items():
            for block in blocks if signal not in self._seen else ():
                if tag in block.columns:
                    block.columns[signal] = sign * block.columns[tag]

    def _learn(self, tags: list[str]) -> None:
        self._unknown += [tag for tag in tags if not self._take(tag, role(tag))]
        # Tags that anyone might use have a meaning only beside those that betray their writer.
        if tags and (writer := writer_of(self._unknown)).has_common_tags:
            for tag in self._unknown:
                self._take(tag, role_in(writer, tag))

    def _take(self, tag: str, meaning: Role) -> bool:
        if meaning.signal:
            self._tags.setdefault(meaning.signal, (tag, meaning.sign))
        return bool(meaning.signal)
