"""What a call answers, and how a skill says that it failed."""

from typing import Any, Literal

ErrorClass = Literal["param", "permission", "business", "system"]
ERROR_CLASSES = ("param", "permission", "business", "system")


class SkillError(Exception):
    """Raise it in a skill. `retryable` promises that nothing was changed, and that trying again may help."""

    def __init__(
        self,
        code: str,
        user_message: str = "",
        *,
        error_class: ErrorClass = "business",
        retryable: bool = False,
        detail: str = "",
    ) -> None:
        if error_class not in ERROR_CLASSES:
            raise ValueError(f"error_class must be one of {', '.join(ERROR_CLASSES)}, not {error_class!r}")
        super().__init__(code, user_message)
        self.code, self.user_message = str(code), str(user_message)
        self.error_class, self.retryable = error_class, bool(retryable)
        self.detail = detail  # for the trace, and not for the user

    def __str__(self) -> str:
        return self.detail or self.user_message or self.code


class Result(dict[str, Any]):
    """A dictionary that JSON can hold, with its keys as typed attributes too."""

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

    def but(self, **changes: Any) -> "Result":
        return Result(self, **changes)

    @property
    def ok(self) -> bool:
        return self.result == "success"

    @property
    def result(self) -> Literal["success", "failed", "paused"]:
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
