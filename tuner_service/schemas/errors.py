"""Errors that have an HTTP status of their own. Any other `InputError` is a 422."""

from tuner_service.errors import InputError, TunerError
from tuner_service.errors import Unavailable as Unavailable
from tuner_service.text import BadLine


class BadInput(InputError):
    """Every bad line of a request."""

    def __init__(self, lines: list[BadLine]) -> None:
        more = f"; and {len(lines) - 5} more" if len(lines) > 5 else ""
        super().__init__("; ".join(map(str, lines[:5])) + more)
        self.lines = lines


class Denied(InputError):
    """The token is missing, wrong, or may only read."""


class NotFound(InputError):
    pass


class Conflict(InputError):
    """The request fits several things, or contradicts an earlier one."""


class QueueFull(TunerError):
    pass


STATUS: dict[type[TunerError], int] = {
    Denied: 403,
    NotFound: 404,
    Conflict: 409,
    InputError: 422,
    QueueFull: 429,
    Unavailable: 503,
}
