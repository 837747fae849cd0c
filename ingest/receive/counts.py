"""Counting what intake accepts and rejects, for the status page and Prometheus."""

from collections import Counter

from ingest.common.errors import InvalidInput
from skillops.core.errors import QueueFull
from skillops.operations import counters, redaction
from skillops.operations.models import Reason

Rejections = Counter[tuple[Reason, str]]  # of spans, by `InvalidInput.reason` and `example`

REASON_BY_STATUS = {
    400: Reason.UNREADABLE,
    401: Reason.UNAUTHENTICATED,
    403: Reason.FORBIDDEN,
    413: Reason.TOO_LARGE,
    415: Reason.UNSUPPORTED_TYPE,
    429: Reason.RATE_LIMITED,
    503: Reason.UNAVAILABLE,
}


def count_spans(project_id: int, accepted: int, rejected: Rejections) -> None:
    counters.add("accepted_spans", accepted, project_id=project_id)
    for (reason, example), count in rejected.items():
        counters.add_rejection(project_id, reason, count, example)


def count_failed_request(project_id: int, error: Exception, status: int, message: str) -> None:
    if isinstance(error, InvalidInput) and error.reason == Reason.UNREADABLE:
        message = error.safe_message
    if reason := Reason.QUEUE_FULL if isinstance(error, QueueFull) else REASON_BY_STATUS.get(status):
        example = redaction.hide_quoted(redaction.hide_secrets(message[:1000]))
        counters.add_rejection(project_id, reason, 1, example)
