"""Errors whose messages pages, the API and commands show to the user unchanged. Each has an HTTP status."""


class InvalidRequest(Exception):
    """The request breaks a rule. The message says which, and `field` names the input at fault, if any."""

    status = 400

    def __init__(self, message: object, *, field: str = "") -> None:
        super().__init__(str(message))
        self.field = field


class Forbidden(InvalidRequest):
    status = 403


class NotFound(InvalidRequest):
    status = 404


class Conflict(InvalidRequest):
    status = 409


class LengthRequired(InvalidRequest):
    status = 411


class TooLarge(InvalidRequest):
    status = 413


class UnsupportedType(InvalidRequest):
    status = 415


class Unavailable(Exception):
    """Nothing is wrong with the request; sending it again may work later."""

    status = 503
    retry_after_s = 5
    is_outage = True  # if so, a background job waits for as long as the error lasts


class QueueFull(Unavailable):
    status = 429


class QueryTooHeavy(Unavailable):
    """A query exceeded its time or memory limit. Its `__cause__` says which."""

    is_outage = False  # the same query would be as heavy later
