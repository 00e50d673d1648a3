"""Errors whose message is meant for the user."""

from collections.abc import Mapping
from typing import Any


def reason_of(problem: Mapping[str, Any]) -> str:
    """Of one of Pydantic's errors."""
    return str(problem["msg"]).removeprefix("Value error, ")


class UserError(Exception):
    """Shown as one line, with no traceback. Over HTTP it is a reply with `status`."""

    status = 422


class NotFound(UserError):
    status = 404


class Conflict(UserError):
    status = 409
