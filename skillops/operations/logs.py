"""The text and JSON log formats, which redact secrets. The settings load this, so it imports no model."""

import json
import logging
import sys
import threading
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from skillops.operations import redaction

MAX_MESSAGE_LENGTH = 2000

current_request: ContextVar[Any] = ContextVar("request", default=None)  # set by `middleware.observe`


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.name}: {_redact(record.getMessage())}"
        if request_id := _request_fields(record).get("request_id"):
            line += f" [{request_id}]"
        return f"{line}\n{_traceback(error)}" if (error := _logged_error(record)) else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": _redact(record.getMessage()),
            **_request_fields(record),
            **getattr(record, "fields", {}),  # what the caller passed as extra={"fields": ...}
        }
        if error := _logged_error(record):
            kind = type(error).__name__
            entry["exception"] = {"type": kind, "message": _error_message(error), "stack": _traceback(error)}
        # Escaped to ASCII, so that no encoding or line separator can split an entry.
        return json.dumps(entry, default=str)


def capture_uncaught() -> None:
    """Send to the log what Python would print by itself: warnings, and exceptions that nothing caught."""

    def log_uncaught(kind: type[BaseException], error: BaseException | None, *rest: object) -> None:
        if not issubclass(kind, SystemExit):
            logging.getLogger("skillops").critical("Uncaught exception", exc_info=error)

    logging.captureWarnings(True)
    sys.excepthook = log_uncaught
    threading.excepthook = lambda event: log_uncaught(event.exc_type, event.exc_value)


def _request_fields(record: logging.LogRecord) -> dict[str, str]:
    # Django logs some responses after the middleware is done, and then passes the request along.
    request = current_request.get() or getattr(record, "request", None)
    if not hasattr(request, "id"):  # `middleware.observe` gives each request its id
        return {}
    project = getattr(getattr(request, "auth", None), "project", None)
    match = getattr(request, "resolver_match", None)
    slug = project.slug if project else match and match.kwargs.get("slug", "")[:100]
    return {"request_id": getattr(request, "id", "")} | ({"project": slug} if slug else {})


def _logged_error(record: logging.LogRecord) -> BaseException | None:
    return record.exc_info[1] if record.exc_info else None


def _redact(text: str) -> str:
    # Cut loosely to bound the work, and to length only after redacting: half a secret would not match.
    text = redaction.hide_secrets(text[: 2 * MAX_MESSAGE_LENGTH])
    return redaction.hide_quoted(text, keep_names=True)[:MAX_MESSAGE_LENGTH]


def _error_message(error: BaseException) -> str:
    try:
        return _redact(str(error))
    except Exception:
        return ""


def _traceback(error: BaseException) -> str:
    """A traceback much as Python prints it, with the messages redacted and the lines of code left alone."""
    chain = [error]
    while len(chain) < 10:
        effect = chain[-1]
        cause = effect.__cause__ or (None if effect.__suppress_context__ else effect.__context__)
        if cause is None:
            break
        chain.append(cause)
    return "\n\nThat led to:\n\n".join(
        "Traceback (most recent call last):\n"
        + "".join(traceback.format_tb(chained_error.__traceback__))
        + f"{type(chained_error).__name__}: {_error_message(chained_error)}"
        for chained_error in reversed(chain)
    )
