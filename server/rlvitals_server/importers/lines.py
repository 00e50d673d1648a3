"""Lines of text, however a terminal, an editor or PowerShell saved them."""

import codecs
import re

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_INVISIBLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[()][A-Z0-9]|[\0\b\x1b\ufeff]"
    r"|(?:\^\[|\u241b|#033)\[[\d;]*[mK]"  # colour codes that a viewer has spelt out
)
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")

LONGEST_LINE = 2**24

Line = tuple[int, str]


def _encoding(start: bytes) -> str:
    for mark, name in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return name
    pairs = len(start) // 2
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > pairs / 2 > 2 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


class LineSplitter:
    """A carriage return ends a line too: that is how progress bars draw over one another."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._start = b""
        self._rest = ""
        self._number = 1

    def feed(self, data: bytes, final: bool = False) -> list[Line]:
        """The lines that are now whole, with their numbers as an editor shows them."""
        if self._decoder is None:
            self._start += data
            if len(self._start) < 4 and not final:
                return []
            data, encoding = self._start, _encoding(self._start[:400])
            errors = "surrogateescape" if encoding == "utf-8" else "replace"
            self._decoder, self._start = codecs.getincrementaldecoder(encoding)(errors), b""
        text = self._rest + self._decoder.decode(data)
        if final and self._number == 1 and "\n" not in text:
            text = text.replace("\r", "\n")
        cut = max(text.rfind("\n"), text.rfind("\r")) + 1
        text, self._rest = _cleaned(text[:cut]), text[cut:][:LONGEST_LINE]
        lines = [
            (number, part)
            for number, line in enumerate(text.split("\n"), self._number)
            for part in line.split("\r")
            if part
        ]
        self._number += text.count("\n")
        return lines

    def rest(self) -> Line:
        """Take what follows the last line end, which may be half of a line."""
        text, self._rest = _cleaned(self._rest), ""
        return self._number, text


def _cleaned(text: str) -> str:
    if _NOT_UTF_8.search(text):  # most likely Windows' own code page
        text = _NOT_UTF_8.sub(lambda byte: _windows_letter(byte[0]), text)
    return _INVISIBLE.sub("", text).replace("\xa0", " ")


def _windows_letter(escaped: str) -> str:
    return bytes([ord(escaped) - 0xDC00]).decode("cp1252", "replace")


def all_lines(data: bytes) -> list[Line]:
    splitter = LineSplitter()
    return [*splitter.feed(data, final=True), splitter.rest()]
