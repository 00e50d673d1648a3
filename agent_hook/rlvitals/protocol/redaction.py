"""Take credentials out of data, by the name that they go under and by their shape.

The time is linear in the text: a pattern either begins only where a word does, or looks a bounded
way ahead. Redacting twice changes nothing more.
"""

import enum
import functools
import os
import re
from collections.abc import Sequence
from typing import Any

HIDDEN = "[redacted]"


class _Secrecy(enum.Enum):
    NONE = enum.auto()
    IF_RANDOM = enum.auto()  # `obs_key="pixels"` is no secret, and `key="9f3a..."` is
    IF_TEXT = enum.auto()  # `token=512` is no secret
    ALWAYS = enum.auto()


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# These read a name as lower-case words with "_" before each, and a number at its end left out.
_DESCRIBES_ONE = re.compile(
    "_" + _any_of("file path dir name env var id type len length size count header") + "$"
)
_TOKEN_OF_A_MODEL = _any_of(
    "pad eos bos unk sep cls mask stop start end special image think per max min num n next last"
)
_KEY_TO_A_SERVICE = _any_of(
    "api access secret private auth account signing encryption license subscription ssh wandb"
)
_NAMES = {
    _Secrecy.ALWAYS: re.compile(
        r"pass(?:word|wd|phrase)s?(?:_|$)|_pwd$|secrets?$"
        rf"|_{_any_of('db user admin smtp mail ftp proxy redis mysql pg')}_?(?:pass|pw)$"
    ),
    _Secrecy.IF_TEXT: re.compile(
        rf"{_KEY_TO_A_SERVICE}_?keys?(?:_|$)|{_any_of('api access auth bearer')}_?tokens?(?:_|$)"
        rf"|^(?!.*_{_TOKEN_OF_A_MODEL}_token$).*token$"
        rf"|_{_any_of('credentials? creds auth authorization bearer cookies? webhook(?:_url)?')}$"
    ),
    _Secrecy.IF_RANDOM: re.compile(
        rf"_{_any_of('token secret')}_|_{_any_of('keys? pass pat sig signature session')}$"
    ),
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# NAME=, NAME:, "NAME": and --NAME, and the last as it stands in a printed list.
_LABEL = re.compile(
    r"""(?<![\w.-])(?:(?P<name>(?:(?i:api|access|secret|private)\ )?[\w.-]+)
            (?:\\?["']\]?)?[ \t]{0,8}(?:=(?!=)|:(?![:/]))[ \t]{0,8}
        |(?P<flag>--?[A-Za-z][\w.-]*)(?:[ \t]{1,8}|["'],\ )(?!["']?--))""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""(?:SecretStr\(|[\[(])?[bfr]?(?P<quote>\\?["'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|.))*)
        |(?:(?i:bearer|basic|token)\ )?
            (?P<bare>[^\s"'`](?:(?![&;,]\w+=|[,;)}]{1,4}(?:\s|$))[^\s"'`])*)
    """,
    re.VERBOSE,
)
# Enough of a value to tell whether it is a secret.
_GLANCE = 100
# What stands after a label in a line of source, or where nothing was given.
_NO_VALUE = re.compile(
    r"(?:None|True|False|null|true|false|str|NaN|nan)$|\\?\[redacted|[<{]|\$[{(]|\$[A-Z_]+$"
    r"|(?:self|args|cfg|config|settings|os)\.|[a-z_.]+[(\[][a-z_.]*(?:$|[),\]])"
)
_NUMBER = re.compile(r"[-+]?[\d.]{1,12}(?:e[-+]?\d+)?")

_ISSUED = _any_of(
    r"""
    sk-(?=[\w-]{0,99}[A-Za-z0-9]{16})[\w-]{20,}  [sr]k_(?:live|test)_\w{16,}  hf_[A-Za-z0-9]{20,}
    gh[pousr]_[A-Za-z0-9]{20,}  github_pat_\w{20,}  glpat-[\w-]{20,}  xox[a-z]-[\w-]{10,}
    A[KS]IA[A-Z0-9]{16}  AIza[\w-]{30,}  ya29\.[\w-]{20,}  wandb_v1_\w{20,}  local-[0-9a-f]{40}
    dapi[0-9a-f]{32}  pypi-AgE[\w-]{20,}  rlv_[0-9a-f]{32,}  whsec_[A-Za-z0-9+/=]{20,}
    tk_[a-z0-9]{29}  eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    """
)
_SHORTEST_ISSUED_WORD = 20
# In each, the first group stays and the rest of the match goes.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----)(?:(?!-----END )[\s\S])+",
        # A password may hold any character, but ":8080/" is a port.
        r"""(://[^\s:/"']*:)(?!\d{1,5}[/?#,])(?:(?!://)[^\s"'])+(?=@)""",
        r"(://)[\w-]{20,}(?=[@:](?:@|x-oauth|\[redacted)|@)",
        r"(hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/(?:v\d\d?/)?webhooks/"
        r"|webhook\.office\.com/|api\.telegram\.org/bot|ntfy\.sh/)[\w/@:-]+",
        r"(Bearer |wandb login )(?=[\w.~+/-]{16})[\w.~+/=-]+",
        r"""( (?:-u|--user) ["']?[\w.@-]+:)(?![\\/\d])[^\s"']+""",
        rf"((?<![\w-])){_ISSUED}",
    )
]


def redacted(value: Any, known: Sequence[str] = ()) -> Any:
    """A copy of JSON data, or of text. `known` are secrets to remove wherever they stand."""
    return _walk(value, _Secrecy.NONE, known)


def secrets_in_environment() -> list[str]:
    """A library's error may quote one with no label. Short ones could be ordinary words."""
    return [
        value
        for name, value in list(os.environ.items())
        if _secrecy(name) is not _Secrecy.NONE and _looks_random(value)
    ]


def _walk(value: Any, secrecy: _Secrecy, known: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {
            _text(key, known): _walk(item, _stricter(secrecy, _secrecy(key)), known)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _walk(item, _stricter(secrecy, _as_argument(before, item)), known)
            for before, item in zip([None, *value], value, strict=False)
        ]
    if isinstance(value, str):
        return HIDDEN if _is_secret(value, secrecy) else _text(value, known)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return HIDDEN if is_number and secrecy is _Secrecy.ALWAYS else value


def _stricter(one: _Secrecy, other: _Secrecy) -> _Secrecy:
    return one if one.value > other.value else other


def _as_argument(before: object, item: object) -> _Secrecy:
    is_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
    return _secrecy(str(before)) if is_flag and not str(item).startswith("--") else _Secrecy.NONE


def _secrecy(name: str) -> _Secrecy:
    return _secrecy_of_short(name[-_GLANCE:])


@functools.lru_cache(4096)
def _secrecy_of_short(name: str) -> _Secrecy:
    words = "".join(f"_{word.lower()}" for word in _WORD.findall(name))
    if name == "PWD" or _DESCRIBES_ONE.search(words):
        return _Secrecy.NONE
    return next((level for level, names in _NAMES.items() if names.search(words)), _Secrecy.NONE)


def _is_secret(value: str, secrecy: _Secrecy) -> bool:
    if secrecy is _Secrecy.NONE or not value:
        return False
    if secrecy is _Secrecy.IF_RANDOM:
        return _looks_random(value)
    return secrecy is _Secrecy.ALWAYS or not _NUMBER.fullmatch(value)


def _looks_random(value: str) -> bool:
    if not re.fullmatch(r"[\w+/%=.-]{16,}", value):
        return False
    # A name has a number or two, where random text changes between digits and letters often.
    return len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", value)) >= 4 or (
        value.isalnum() and len(value) >= 24 and not value.isalpha()
    )


def _text(text: str, known: Sequence[str]) -> str:
    for secret in known:
        text = text.replace(secret, HIDDEN)
    if len(text) < _SHORTEST_ISSUED_WORD and text.isidentifier():  # as most keys are
        return text
    for shape in _SHAPES:
        text = shape.sub(rf"\1{HIDDEN}", text)
    return _without_labelled(text)


def _without_labelled(text: str) -> str:
    pieces, copied, position = [], 0, 0
    while label := _LABEL.search(text, position):
        position = label.end()
        secrecy = _secrecy(label["name"] or label["flag"])
        start = secrecy is not _Secrecy.NONE and _VALUE.match(text, position, position + _GLANCE)
        if not start:
            continue
        part = "quoted" if start["quote"] else "bare"
        if _is_secret(start[part], secrecy) and not (
            start["bare"] and _NO_VALUE.match(start[part])
        ):
            begin, position = (_VALUE.match(text, position) or start).span(part)
            pieces += [text[copied:begin], HIDDEN]
            copied = position
    return "".join([*pieces, text[copied:]])
