"""Let the rules read what a user logs under another framework's tags."""

from rlvitals.protocol import wire
from rlvitals.protocol.aliases.tags import is_foreign, role


class Translator:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        # For each signal, the one tag that it is copied from.
        self._tags: dict[str, str] = {}

    def add_signals(self, blocks: list[wire.Block]) -> None:
        """Copy each such series to our signal, unless that is logged too."""
        for name in [n for block in blocks for n in block.columns if n not in self._seen]:
            self._seen.add(name)
            if is_foreign(name) and (signal := role(name).signal):
                self._tags.setdefault(signal, name)
        for signal, tag in self._tags.items():
            for block in blocks if signal not in self._seen else ():
                if tag in block.columns:
                    block.columns[signal] = role(tag).sign * block.columns[tag]
