"""What one request may grow into. Its size in bytes says little: an empty span takes two."""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from skillops.core.errors import InvalidRequest, TooLarge

# For each field that holds a message, by its tag, the same about that message.
Layout = dict[int, "Layout"]

# How many times the request limit its spans may weigh, once each has its own copy of the resource.
MAX_GROWTH = 4


def too_many_spans() -> TooLarge:
    return TooLarge(f"the request holds more than {settings.MAX_REQUEST_SPANS} spans; send smaller batches")


def too_many_values() -> TooLarge:
    return TooLarge(f"the request holds more than {settings.MAX_REQUEST_VALUES} values; send smaller batches")


class ExportBudget:
    """What an OTLP export may still make. Its sender states a resource once, and each span gets a copy."""

    def __init__(self) -> None:
        self.spans: int = settings.MAX_REQUEST_SPANS
        self.values: int = settings.MAX_REQUEST_VALUES
        self.characters: int = MAX_GROWTH * settings.MAX_REQUEST_BYTES

    def spend(self, *, spans: int = 0, values: int = 0, characters: int = 0) -> None:
        self.spans -= spans
        self.values -= values
        self.characters -= characters
        if self.spans < 0:
            raise too_many_spans()
        if self.values < 0 or self.characters < 0:
            raise TooLarge("the request's resource is too large to be kept with each of its spans")


def _layout(message: Any, known: dict[str, Layout]) -> Layout:
    if message.full_name not in known:
        layout = known[message.full_name] = {}
        for field in message.fields:
            if field.message_type:
                layout[field.number << 3 | 2] = _layout(field.message_type, known)
    return known[message.full_name]


def _all_but(tags: Iterable[int]) -> bytes:
    """Bytes that start none of these tags, also where a tag is padded to more bytes than it needs."""
    starts = {tag & 0x7F for tag in tags}
    return bytes(byte for byte in range(256) if byte & 0x7F not in starts)


_LAYOUTS: dict[str, Layout] = {}
_EXPORT = _layout(ExportTraceServiceRequest.DESCRIPTOR, _LAYOUTS)
_SPAN = _LAYOUTS[Span.DESCRIPTOR.full_name]
_NO_MESSAGE = _all_but(tag for layout in _LAYOUTS.values() for tag in layout)
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_DEPTH = 200  # past the parser's own


def check_protobuf(body: bytes) -> None:
    """Before parsing, which builds every message at once."""
    # Walking is slow. An ordinary export has too few bytes that could start a message to need it.
    few = settings.MAX_REQUEST_VALUES // 4
    if len(body) > 2 * few and len(body.translate(None, _NO_MESSAGE)) > few:
        try:
            _walk(body)
        except LookupError:
            raise InvalidRequest("the body is not an OTLP trace export in protobuf") from None


def _walk(body: bytes) -> None:
    spans = settings.MAX_REQUEST_SPANS
    at, end, layout = 0, len(body), _EXPORT
    outer: list[tuple[int, Layout]] = []
    for _ in range(settings.MAX_REQUEST_VALUES + 1):
        while at >= end:
            if not outer:
                return
            end, layout = outer.pop()
        tag, at = (byte, at + 1) if (byte := body[at]) < 0x80 else _varint(body, at)
        if (kind := tag & 7) not in (0, 2):
            at += _FIXED_BYTES[kind]
            continue
        number, at = (byte, at + 1) if (byte := body[at]) < 0x80 else _varint(body, at)
        if (inner := layout.get(tag)) is None:
            at += number if kind else 0
        elif inner is _SPAN and (spans := spans - 1) < 0:
            raise too_many_spans()
        elif number:
            if len(outer) > _MAX_DEPTH:
                raise InvalidRequest(f"the body is nested more than {_MAX_DEPTH} deep")
            outer.append((end, layout))
            end, layout = at + number, inner
    raise too_many_values()


def _varint(body: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number, at = number | (body[at] & 0x7F) << shift, at + 1
        if body[at - 1] < 0x80:
            return number, at
    raise IndexError("a varint has at most ten bytes")
