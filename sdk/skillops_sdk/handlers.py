"""What a handler can ask of the runtime that is running it."""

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

_ENVELOPE = {*Result.success(), "skill"}


@dataclass(frozen=True)
class HandlerContext:
    call: Callable[[str, Any, str], Result]  # skill, params and idempotency key
    key: str
    deadline: float  # on the monotonic clock


class InvalidResult(Exception):
    pass


_inside: ContextVar[HandlerContext] = ContextVar("skillops_inside")


def current() -> HandlerContext:
    if not (found := _inside.get(None)):
        raise RuntimeError("only a handler that a Runtime is running can do this")
    return found


def call_skill(skill: str, params: Any = None, *, key: str = "") -> Result:
    """Call another skill for the same caller, through every check."""
    return current().call(skill, params, key)


async def acall_skill(skill: str, params: Any = None, *, key: str = "") -> Result:
    from skillops_sdk import threads  # asyncio is slow to import, and many applications never need it

    return await threads.offload(lambda: call_skill(skill, params, key=key))


def idempotency_key() -> str:
    """This call's key, to pass on to the service that makes the change. Empty if it has none."""
    return current().key


def is_timeout(error: BaseException) -> bool:
    """By name, since each HTTP client has its own, such as `requests.Timeout`."""
    return any("timeout" in kind.__name__.lower() for kind in type(error).__mro__)


def run_handler(handle: Handler, params: dict[str, Any], inside: HandlerContext) -> Result:
    """Run a handler in this thread, whose context must be its own, and give its answer as plain data."""
    from skillops_sdk import threads

    _inside.set(inside)
    spans.deadline.set(inside.deadline)
    if inspect.isawaitable(answer := handle(params)):
        answer = threads.run_awaitable(answer, inside.deadline - time.monotonic(), cancellable=True)
    try:
        answer = json.loads(payloads.strict_json(answer))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidResult(str(error)) from error
    said = answer.get("result") if isinstance(answer, dict) else None
    # A record may have a `result` of its own, but then it has other keys and no `error_code`.
    if said not in ("success", "failed") or not (
        answer.keys() <= _ENVELOPE or (said == "failed" and "error_code" in answer)
    ):
        return Result.success(answer)
    message = str(answer.get("user_message") or "")
    if answer["result"] == "success":
        return Result.success(answer.get("data"), message)
    code, retryable = str(answer.get("error_code") or "FAILED"), answer.get("retryable") is True
    stated: Any = answer["error_class"] if answer.get("error_class") in ERROR_CLASSES else ""
    failure = SkillError(code, message, error_class=stated, retryable=retryable)
    if not stated and results.looks_like_type_name(code):
        failure.error_class = ""
    return Result.failure(failure).but(data=answer.get("data"))
