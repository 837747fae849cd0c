"""Running a skill's handler, and the functions that a handler can call while it runs."""

import inspect
import json
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from skillops_sdk import payloads, results, spans
from skillops_sdk.results import ERROR_CLASSES, Result, SkillError

Handler = Callable[[dict[str, Any]], Any]

_RESULT_KEYS = {*Result.success(), "skill"}


@dataclass(frozen=True)
class HandlerContext:
    call: Callable[[str, Any, str], Result]  # makes a nested call: takes a skill, params and idempotency key
    key: str  # the idempotency key of the running call
    deadline: float  # on the monotonic clock


class InvalidResult(Exception):
    """The handler returned something that is not JSON, or that breaks its result schema."""


_context: ContextVar[HandlerContext] = ContextVar("skillops_inside")


def current() -> HandlerContext:
    if not (context := _context.get(None)):
        raise RuntimeError("only a handler that a Runtime is running can do this")
    return context


def call_skill(skill: str, params: Any = None, *, key: str = "") -> Result:
    """Call another skill for the same caller, with all the runtime's checks."""
    return current().call(skill, params, key)


async def acall_skill(skill: str, params: Any = None, *, key: str = "") -> Result:
    from skillops_sdk import threads  # asyncio is slow to import, and many applications never need it

    return await threads.offload(lambda: call_skill(skill, params, key=key))


def idempotency_key() -> str:
    """Return this call's idempotency key, or "". Pass it on to the service that makes the change."""
    return current().key


def is_timeout(error: BaseException) -> bool:
    """Recognise a timeout by its class's name, since each HTTP client has its own class."""
    return any("timeout" in base.__name__.lower() for base in type(error).__mro__)


def run_handler(handle: Handler, params: dict[str, Any], context: HandlerContext) -> Result:
    """Run a handler, and convert what it returns to a Result of plain JSON data.

    It sets context variables, so the thread must have its own context.
    """
    from skillops_sdk import threads

    _context.set(context)
    spans.deadline.set(context.deadline)
    if inspect.isawaitable(value := handle(params)):
        value = threads.run_awaitable(value, context.deadline - time.monotonic(), cancellable=True)
    try:
        value = json.loads(payloads.strict_json(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidResult(str(error)) from error
    status = value.get("result") if isinstance(value, dict) else None
    # Tell a Result from plain data that has a key `result`: such data has other keys and no `error_code`.
    if status not in ("success", "failed") or not (
        value.keys() <= _RESULT_KEYS or (status == "failed" and "error_code" in value)
    ):
        return Result.success(value)
    message = str(value.get("user_message") or "")
    if value["result"] == "success":
        return Result.success(value.get("data"), message)
    code, retryable = str(value.get("error_code") or "FAILED"), value.get("retryable") is True
    error_class: Any = value["error_class"] if value.get("error_class") in ERROR_CLASSES else ""
    failure = SkillError(code, message, error_class=error_class, retryable=retryable)
    if not error_class and results.looks_like_type_name(code):
        failure.error_class = ""  # probably an exception's name, so let the server classify it
    return Result.failure(failure).but(data=value.get("data"))
