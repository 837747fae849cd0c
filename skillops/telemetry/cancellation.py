"""Recognises a cancellation that its sender reported as a failure.

Most runtimes cancel work by raising an exception in it, and instrumentations record any exception as an
error. Runtimes stop work that is past its deadline in the same way, but that is a real failure.
"""

import re
from functools import lru_cache

from skillops.telemetry import failures
from skillops.telemetry.rows import Call
from skillops.telemetry.spans import Span

MAX_MESSAGE_LENGTH = 1000

# This must match the whole of `failures.split_words(code)`, so that ORDER_CANCELLED does not count.
_CANCELLATION_CODE = re.compile(
    r"""
    (?:(?:err|error|grpc|rpc|status|code|http)\ )*
    (?:
        (?:(?:api|user|client|caller|request|operation|task|job|context)\ ){0,2}
            cancel(?:l?ed|lation)(?:\ by\ (?:user|client|caller))?(?:\ (?:error|exception))?
        | (?:api\ )?(?:(?:user|client|request)\ )?abort\ (?:error|err|exception)
        | (?:user|client|request)\ aborted(?:\ (?:error|exception))? | cancel\ error | ecanceled
        | client\ disconnect(?:ed)? | (?:499\ )?client\ closed\ request | 499
        | 32800  # JSON-RPC's RequestCancelled
        | keyboard\ interrupt | generator\ exit | (?:用户|请求)已?取消
    )
    """,
    re.VERBOSE,
)
# What runtimes and their HTTP and gRPC clients write for a cancellation, when the error's type is vague.
_CANCELLATION_TEXT = re.compile(
    r"""
    \bcontext\ cancell?ed\W*$ | \bcode\ =\ Canceled\b | \bStatusCode(?:\.|=")Cancelled\b
    | \b(?:http|status|status\ code)[\ :=]{1,3}499\b | \bclient\ closed\ request\b
    | ^(?:\w*(?:error|exception):\ )?(?:
        (?:1\ )?cancell?ed(?:\.?$|:|\ via\ cancel\ scope|\ by\ (?:cancel\ scope|(?:the\ )?(?:user|client)$))
        | (?:(?:the|this|a)\ )?(?:operation|request|task)\ (?:was\ )?(?:aborted|cancell?ed)\.?$
        | the\ user\ aborted\ a\ request | signal\ is\ aborted
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LEADING_TYPE = re.compile(r"(?:Error: )?([\w.]{1,120})(?:[:(]|$)")  # an exception type starting a message
_VAGUE_CODES = ("", "error", "unknown", "other", "tool error")


def was_interrupted(code: str, message: str) -> bool:
    """Whether the error says that the work was stopped from outside, by a cancellation or by a deadline."""
    if _names_cancellation(code):
        return True
    if not message or not _is_vague(code):
        return False
    message = message[:MAX_MESSAGE_LENGTH].strip()
    type_match = _LEADING_TYPE.match(message)
    return bool((type_match and _names_cancellation(type_match[1])) or _CANCELLATION_TEXT.search(message))


def effective_status(record: Span | Call) -> str:
    """Return the status, or `cancelled` for an unclassified failure whose error describes a cancellation."""
    if (
        record.status == "failed"
        and record.error_class in ("", "unknown")
        and was_interrupted(record.error_code, record.error_message)
        and not failures.mentions_timeout(record.error_message[:MAX_MESSAGE_LENGTH])
    ):
        return "cancelled"
    return record.status


@lru_cache(maxsize=4096)
def _names_cancellation(code: str) -> bool:
    return bool(_CANCELLATION_CODE.fullmatch(failures.split_words(code)))


def _is_vague(code: str) -> bool:
    """Whether the code is too generic to give the cause, like `Exception` or Go's `*fmt.wrapError`."""
    if failures.is_type_name(code):
        return failures.split_words(code) == "runtime error" or not failures.built_in_class(code)
    return failures.split_words(code) in _VAGUE_CODES
