"""The result of a call, and the exception by which a skill reports a failure."""

import errno
import re
import sys
from http import HTTPStatus
from typing import Any, Literal

_STATUS_NAMES = {
    *errno.errorcode.values(),
    *(status.name for status in HTTPStatus if status >= 400),
    # gRPC's status names, except those that HTTP has too
    *("UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "ALREADY_EXISTS", "PERMISSION_DENIED", "ABORTED"),
    *("RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "DATA_LOSS"),
    *("UNAVAILABLE", "UNAUTHENTICATED", "CANCELLED"),
}
# Matched against a code's words, joined by underscores.
_TECHNICAL_CODE = re.compile(
    r"^(?:(?:HTTP|STATUS|CODE|ERROR|ERR)_?)*[45]\d\d(?:_|$)|^32\d\d\d$"  # HTTP and JSON-RPC
    r"|^(?:HTTP|GRPC|RPC|EAI|UND_ERR|ERR_(?:NETWORK|CONNECTION|SOCKET|HTTP2?|BAD|MODULE|NAME))_|^ENOTFOUND$"
    r"|(?:^|_)(?:CERT|CERTIFICATE|SSL|TLS|X509|DNS|TIMEOUT|TIMED_OUT|CONNECTION)(?:_|$)|^UNABLE_TO_VERIFY"
)
_EXCEPTION_NAME = re.compile(r"(?:Error|Exception|Timeout)\b|\w::\w")
_CAMEL_CASE = re.compile(r"(?:[\w$]+\.)*[A-Z]+[a-z0-9]+[A-Z]\w*")

ErrorClass = Literal["param", "permission", "business", "system"]
ERROR_CLASSES = ("param", "permission", "business", "system")
_JSON_MODULES = ("json.encoder", "simplejson.encoder")  # see `Result.__bool__`


class SkillError(Exception):
    """Raise it in a skill to fail. `retryable` promises that nothing changed, and that a retry may help.

    `error_class` defaults to "business", unless the code names an exception type or a transport's status.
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
        is_current_exception_type = self.code == type(sys.exception()).__name__
        if not (error_class or is_current_exception_type or is_technical_code(self.code)):
            error_class = "business"
        self.error_class, self.retryable = error_class, bool(retryable)
        self.detail = detail  # for the trace, and not for the user

    def __str__(self) -> str:
        return self.detail or self.user_message or self.code


class Result(dict[str, Any]):
    """A call's result: a JSON-ready dict whose keys are also attributes. Only a success is truthy."""

    def __bool__(self) -> bool:
        # Always truthy for the JSON encoder, which would write a falsy dict as `{}`.
        return self.get("result") == "success" or sys._getframe(1).f_globals.get("__name__") in _JSON_MODULES

    def __repr__(self) -> str:
        """Without this override, `pprint` would show a failure as `{}`, since it is falsy."""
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
        """A result that is neither a success nor a failure: the caller has stopped waiting."""
        return cls.success(None, user_message).but(result="cancelled", error_code="CANCELLED")

    def but(self, **changes: Any) -> "Result":
        """Return a copy with these keys changed."""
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


def is_technical_code(code: str) -> bool:
    """Whether an error code is an exception type or a transport's status.

    Such a code must not default to the class `business`, which alerts and health ignore. The failure is sent
    without a class, and the server's rules classify it.
    """
    code = code[:256]
    words = "_".join(re.findall(r"\w+", code.removeprefix("StatusCode."))).upper()
    return words in _STATUS_NAMES or bool(_TECHNICAL_CODE.search(words) or _EXCEPTION_NAME.search(code))


def looks_like_type_name(code: str) -> bool:
    """Whether a code is in CamelCase, like `NoSuchKey`.

    `OutOfStock` matches too, so use this only for a returned failure, and not for a raised SkillError.
    """
    return bool(_CAMEL_CASE.fullmatch(code[:256]))
