"""Counting what intake accepts and turns away, under named reasons and without the sender's text."""

import re
from collections import Counter

from skillops.core.errors import QueueFull
from skillops.operations import counters, redaction
from skillops.operations.models import Reason

# A message for the sender may show a value or a key. Only what matches here is kept of it.
PATTERNS = {
    Reason.TOO_DEEP: r"(?:^params is |^result is |^attributes is )?nested more than \d{1,9} deep$",
    Reason.MISSING_FIELD: r"^\w+ is required(?: when kind is skill)?$",
    Reason.TIME_OUT_OF_RANGE: r"(?a)start_time is [\w ,.;:+'-]+$",
    Reason.INVALID_ID: r"trace and span ids must be 32 and 16 hex digits, and not all zeros$"
    r"|^(?:trace|span|parent_span)_id (?:must be [a-z ]+|has \d+ characters; the limit is \d+)",
    Reason.NOT_AN_EVENT: r"^the line is not (?:valid JSON|UTF-8)|^an event must be a JSON object",
    Reason.INVALID_VALUE: r"^[\w.]+ (?:must be .*?(?=, not |$)|has \d+ characters; the limit is \d+)"
    r"|`\w+` must be an? [\w -]+$",
}
BY_STATUS = {
    400: Reason.UNREADABLE,
    401: Reason.UNAUTHENTICATED,
    403: Reason.FORBIDDEN,
    413: Reason.TOO_LARGE,
    415: Reason.UNSUPPORTED_TYPE,
    429: Reason.RATE_LIMITED,
    503: Reason.UNAVAILABLE,
}


def accepted(project_id: int, spans: int) -> None:
    counters.add("accepted_spans", spans, project_id=project_id)


def rejected(project_id: int, faults: Counter[str]) -> None:
    for message, count in faults.items():
        _reject(project_id, message, count)


def refused(project_id: int, error: Exception, status: int, message: str) -> None:
    if reason := Reason.QUEUE_FULL if isinstance(error, QueueFull) else BY_STATUS.get(status):
        example = redaction.hide_quoted(redaction.hide_secrets(message[:1000].partition("; the first: ")[0]))
        counters.add_rejection(project_id, reason, 1, example)


def _reject(project_id: int, message: str, count: int) -> None:
    for reason, pattern in PATTERNS.items():
        if found := re.search(pattern, message):
            return counters.add_rejection(project_id, reason, count, found[0])
    return counters.add_rejection(project_id, Reason.OTHER, count, "")
