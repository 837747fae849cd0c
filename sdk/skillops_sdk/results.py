"""What a call answers, and how a skill says that it failed."""

import errno
import re
import sys
from http import HTTPStatus
from typing import Any, Literal

_STATUSES = {
    *errno.errorcode.values(),
    *(status.name for status in HTTPStatus if status >= 400),
    # gRPC's, where HTTP has none of the same name
    *("UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "ALREADY_EXISTS", "PERMISSION_DENIED", "ABORTED"),
    *("RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "DATA_LOSS"),
    *("UNAVAILABLE", "UNAUTHENTICATED", "CANCELLED"),
}
# Matched against a code's words, joined by underscores.
_TECHNICAL = re.compile(
    r"^(?:(?:HTTP|STATUS|CODE|ERROR|ERR)_?)*[45]\d\d(?:_|$)|^32\d\d\d$"  # HTTP and JSON-RPC
    r"|^(?:HTTP|GRPC|RPC|EAI|UND_ERR|ERR_(?:NETWORK|CONNECTION|SOCKET|HTTP2?|BAD|MODULE|NAME))_|^ENOTFOUND$"
    r"|(?:^|_)(?:CERT|CERTIFICATE|SSL|TLS|X509|DNS|TIMEOUT|TIMED_OUT|CONNECTION)(?:_|$)|^UNABLE_TO_VERIFY"
)
_EXCEPTION = re.compile(r"(?:Error|Exception|Timeout)\b|\w::\w")
_CAMEL_CASE = re.compile(r"(?:[\w$]+\.)*[A-Z]+[a-z0-9]+[A-Z]\w*")


def is_technical_code(code: str) -> bool:
    code = code[:256]
    words = "_".join(re.findall(r"\w+", code.removeprefix("StatusCode."))).upper()
    return words in _STATUSES or bool(_TECHNICAL.search(words) or _EXCEPTION.search(code))


def looks_like_type_name(code: str) -> bool:
    """As `NoSuchKey` does. So does `OutOfStock`, which is why this is not asked of a raised SkillError."""
    return bool(_CAMEL_CASE.fullmatch(code[:256]))


ErrorClass = Literal["param", "permission", "business", "system"]
ERROR_CLASSES = ("param", "permission", "business", "system")
_ENCODERS = ("json.encoder", "simplejson.encoder")


class SkillError(Exception):
    """Raise it in a skill. `retryable` promises that nothing was changed, and that trying again may help.

    Without `error_class` it is a business failure, unless its code is an exception type or a status.
    """

    def __init__(
        self,
        code: str,
        user_message: str = "",
        *,
        error_class: ErrorClass | Literal[""] = "",
        retryable: bool = False,
        detail: str = "",
    ) -> None:
        if error_class and error_class not in ERROR_CLASSES:
            raise ValueError(f"error_class must be one of {', '.join(ERROR_CLASSES)}, not {error_class!r}")
        super().__init__(code, user_message)
        self.code, self.user_message = str(code), str(user_message)
        names_the_cause = self.code == type(sys.exception()).__name__
        if not (error_class or names_the_cause or is_technical_code(self.code)):
            error_class = "business"
        self.error_class, self.retryable = error_class, bool(retryable)
        self.detail = detail  # for the trace, and not for the user

    def __str__(self) -> str:
        return self.detail or self.user_message or self.code


class Result(dict[str, Any]):
    """A dictionary that JSON can hold, with its keys as typed attributes too. Only a success is true."""

    def __bool__(self) -> bool:
        # `json.dump`, and `dumps` with an indent, write `{}` for a dictionary that is false.
        return self.get("result") == "success" or sys._getframe(1).f_globals.get("__name__") in _ENCODERS

    def __repr__(self) -> str:
        """Defined here, or `pprint` too would show a failure as `{}`."""
        return super().__repr__()

    @classmethod
    def success(cls, data: Any = None, user_message: str = "") -> "Result":
        return cls(
            result="success",
            data=data,
            error_code="",
            user_message=user_message,
            error_class="",
            retryable=False,
        )

    @classmethod
    def failure(cls, error: SkillError) -> "Result":
        return cls.success(None, error.user_message).but(
            result="failed", error_code=error.code, error_class=error.error_class, retryable=error.retryable
        )

    @classmethod
    def cancelled(cls, user_message: str = "") -> "Result":
        """Neither a success nor a failure: whoever asked has stopped waiting."""
        return cls.success(None, user_message).but(result="cancelled", error_code="CANCELLED")

    def but(self, **changes: Any) -> "Result":
        return Result(self, **changes)

    @property
    def ok(self) -> bool:
        return self.result == "success"

    @property
    def result(self) -> Literal["success", "failed", "paused", "cancelled"]:
        return self["result"]

    @property
    def data(self) -> Any:
        return self["data"]

    @property
    def error_code(self) -> str:
        return self["error_code"]

    @property
    def user_message(self) -> str:
        return self["user_message"]

    @property
    def error_class(self) -> ErrorClass | Literal[""]:
        return self["error_class"]

    @property
    def retryable(self) -> bool:
        return self["retryable"]
