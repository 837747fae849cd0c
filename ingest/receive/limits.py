"""Limits on what a request decodes into. A small body can hold a lot: an empty protobuf span is two bytes."""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from google.protobuf.descriptor import Descriptor
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from ingest.common import json_text
from skillops.core import json_limits
from skillops.core.errors import InvalidRequest, TooLarge

# A protobuf message's nested messages: the layout of each, by its field's tag.
Layout = dict[int, "Layout"]

# Each span gets its own copy of the resource. The copies may total this many times the request limit.
MAX_RESOURCE_GROWTH = 4


def too_many_spans() -> TooLarge:
    return TooLarge(f"the request holds more than {settings.MAX_REQUEST_SPANS} spans; send smaller batches")


def too_many_values() -> TooLarge:
    return TooLarge(f"the request holds more than {settings.MAX_REQUEST_VALUES} values; send smaller batches")


def parse_json(text: str) -> Any:
    """Parse a request's JSON, unless it holds too many values."""
    limit = settings.MAX_REQUEST_VALUES
    if len(text) > json_text.SAFE_LENGTH and json_limits.has_too_many_values(text, limit):
        raise too_many_values()
    return json_text.loads(text)


class ExportBudget:
    """What is left of the limits for one OTLP export, whose resource is copied to each of its spans."""

    def __init__(self) -> None:
        self.spans: int = settings.MAX_REQUEST_SPANS
        self.values: int = settings.MAX_REQUEST_VALUES
        self.characters: int = MAX_RESOURCE_GROWTH * settings.MAX_REQUEST_BYTES

    def spend(self, *, spans: int = 0, values: int = 0, characters: int = 0) -> None:
        self.spans -= spans
        self.values -= values
        self.characters -= characters
        if self.spans < 0:
            raise too_many_spans()
        if self.values < 0 or self.characters < 0:
            raise TooLarge("the request's resource is too large to be kept with each of its spans")


def _layout(message: Any, layouts: dict[str, Layout]) -> Layout:
    if message.full_name not in layouts:
        layout = layouts[message.full_name] = {}
        for field in message.fields:
            if field.message_type:
                layout[field.number << 3 | 2] = _layout(field.message_type, layouts)  # its tag: wire type 2
    return layouts[message.full_name]


def _bytes_not_starting(tags: Iterable[int]) -> bytes:
    """Return the bytes that cannot start any of these tags, even one padded to a longer varint."""
    starts = {tag & 0x7F for tag in tags}
    return bytes(byte for byte in range(256) if byte & 0x7F not in starts)


_LAYOUTS: dict[str, Layout] = {}
_layout(ExportTraceServiceRequest.DESCRIPTOR, _LAYOUTS)
_layout(ExportLogsServiceRequest.DESCRIPTOR, _LAYOUTS)
# A log record counts as a span.
_SPAN_LAYOUT_IDS = {id(_LAYOUTS[message.DESCRIPTOR.full_name]) for message in (Span, LogRecord)}
_NON_MESSAGE_BYTES = _bytes_not_starting(tag for layout in _LAYOUTS.values() for tag in layout)
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type; 0 is a varint, and 2 has a length
_MAX_DEPTH = 200  # above the protobuf parser's own limit


def check_protobuf(body: bytes, export: Descriptor = ExportTraceServiceRequest.DESCRIPTOR) -> None:
    """Refuse an export with too many spans or values. Call it before parsing, which builds them all."""
    # Counting is slow, so skip it if few bytes could start a message, as in any ordinary export.
    safe_count = settings.MAX_REQUEST_VALUES // 4
    if len(body) > 2 * safe_count and len(body.translate(None, _NON_MESSAGE_BYTES)) > safe_count:
        try:
            _check_counts(body, _LAYOUTS[export.full_name])
        except LookupError:
            raise InvalidRequest(not_an_export(export)) from None


def not_an_export(export: Descriptor) -> str:
    signal = "logs" if export is ExportLogsServiceRequest.DESCRIPTOR else "trace"
    return f"the body is not an OTLP {signal} export in protobuf"


def _check_counts(body: bytes, layout: Layout) -> None:
    """Scan the wire format, counting fields and spans without building any message."""
    spans_left = settings.MAX_REQUEST_SPANS
    offset, end = 0, len(body)
    stack: list[tuple[int, Layout]] = []
    for _ in range(settings.MAX_REQUEST_VALUES + 1):
        while offset >= end:
            if not stack:
                return
            end, layout = stack.pop()
        tag, offset = (byte, offset + 1) if (byte := body[offset]) < 0x80 else _varint(body, offset)
        if (wire_type := tag & 7) not in (0, 2):
            offset += _FIXED_BYTES[wire_type]
            continue
        number, offset = (byte, offset + 1) if (byte := body[offset]) < 0x80 else _varint(body, offset)
        if (inner_layout := layout.get(tag)) is None:
            offset += number if wire_type else 0
        elif id(inner_layout) in _SPAN_LAYOUT_IDS and (spans_left := spans_left - 1) < 0:
            raise too_many_spans()
        elif number:  # the nested message's length
            if len(stack) > _MAX_DEPTH:
                raise InvalidRequest(f"the body is nested more than {_MAX_DEPTH} deep")
            stack.append((end, layout))
            end, layout = offset + number, inner_layout
    raise too_many_values()


def _varint(body: bytes, offset: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number, offset = number | (body[offset] & 0x7F) << shift, offset + 1
        if body[offset - 1] < 0x80:
            return number, offset
    raise IndexError("a varint has at most ten bytes")
