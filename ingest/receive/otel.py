"""OpenTelemetry's spans and log records, as decoded from either OTLP encoding."""

from collections.abc import Iterable
from typing import Any

import msgspec

from ingest.common.errors import InvalidInput
from skillops.operations.models import Reason

KINDS = {2: "server", 3: "client", 4: "producer", 5: "consumer"}  # OTLP's span kinds, except internal
SERVER = 2  # a span kind
UNSET, ERROR = 0, 2  # status codes


class OtelEvent(msgspec.Struct, gc=False):
    name: str
    time_unix_nano: int
    attributes: dict[str, Any]


class OtelSpan(msgspec.Struct):
    trace_id: str
    span_id: str
    parent_span_id: str
    name: str
    kind: int
    start_ns: int
    end_ns: int
    status_code: int
    status_message: str
    attributes: dict[str, Any]
    events: list[OtelEvent]
    links: list[dict[str, Any]]
    trace_state: str
    error: InvalidInput | None = None  # why decoding failed; then only `span_id` and `name` are valid

    def event(self, name: str) -> dict[str, Any]:
        """The attributes of the last event of this name."""
        for event in self.events[::-1]:
            if event.name == name:
                return event.attributes
        return {}


class SpanGroup(msgspec.Struct):
    """The spans of one instrumentation scope in one process."""

    resource: dict[str, Any]
    spans: Iterable[OtelSpan]
    span_count: int


class OtelLogRecord(msgspec.Struct):
    event_name: str
    time_ns: int
    trace_id: str  # this and `span_id` name the span that was current, if any
    span_id: str
    attributes: dict[str, Any]
    body: Any
    error: InvalidInput | None = None  # why decoding failed; then no other field is valid


class LogGroup(msgspec.Struct):
    """The log records of one instrumentation scope in one process."""

    resource: dict[str, Any]
    records: Iterable[OtelLogRecord]
    record_count: int


def scope_attributes(name: str, version: str, attributes: dict[str, Any]) -> dict[str, Any]:
    scope = {"name": name, "version": version, **attributes}
    return {f"otel.scope.{key}": value for key, value in scope.items() if value != ""}


def invalid_ids() -> InvalidInput:
    message = "trace and span ids must be 32 and 16 hex digits, and not all zeros"
    return InvalidInput(message, Reason.INVALID_ID)
