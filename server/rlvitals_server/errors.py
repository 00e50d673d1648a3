"""Errors whose message is meant for the user."""


class UserError(Exception):
    """Shown as one line, with no traceback. Over HTTP it is a reply with `status`."""

    status = 422


class NotFound(UserError):
    status = 404


class Conflict(UserError):
    status = 409
