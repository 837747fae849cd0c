"""OTLP's protobuf encoding."""

import math
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from ingest.receive import limits
from ingest.receive.otel import OtelEvent, OtelSpan, SpanGroup, scope_attributes
from ingest.receive.otlp import utf8
from skillops.core.errors import InvalidRequest

CONTENT_TYPE = "application/x-protobuf"


def groups(body: bytes) -> Iterator[SpanGroup]:
    limits.check_protobuf(body)
    try:
        request = _parse(body)
    except DecodeError as error:
        raise InvalidRequest(f"the body is not an OTLP trace export in protobuf: {error}") from error
    for resource_spans in request.resource_spans:
        resource = _attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope
            described = scope_attributes(scope.name, scope.version, _attributes(scope.attributes))
            # Lazily, so that spans are converted while they are still in the processor's cache.
            yield SpanGroup(resource | described, map(_span, scope_spans.spans), len(scope_spans.spans))


def success(rejected: int, message: str) -> bytes:
    partial = service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message)
    return service.ExportTraceServiceResponse(
        partial_success=partial if message else None
    ).SerializeToString()


def failure(code: int, message: str) -> bytes:
    return Status(code=code, message=message).SerializeToString()


def _parse(body: bytes) -> service.ExportTraceServiceRequest:
    try:
        return service.ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        return service.ExportTraceServiceRequest.FromString(utf8.repair(body))


def _span(span: Span) -> OtelSpan:
    status, events, links = span.status, span.events, span.links
    return OtelSpan(
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        span.name,
        span.kind,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        status.code,
        status.message,
        _attributes(span.attributes),
        [OtelEvent(e.name, e.time_unix_nano, _attributes(e.attributes)) for e in events[:]] if events else [],
        [_link(link) for link in links] if links else [],
        span.trace_state,
    )


def _link(link: Span.Link) -> dict[str, Any]:
    return {"trace_id": link.trace_id.hex(), "span_id": link.span_id.hex(), **_attributes(link.attributes)}


def _attributes(pairs: Any) -> dict[str, Any]:
    # The hottest loop of intake. Nearly every value is a string or a count, and a slice iterates faster.
    attributes = {}
    for pair in pairs[:]:
        value = pair.value
        attributes[pair.key] = value.string_value or value.int_value or _value(value)
    return attributes


def _value(value: AnyValue) -> Any:
    match which := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [item.string_value or _value(item) for item in value.array_value.values[:]]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "double_value" if not math.isfinite(value.double_value):
            return str(value.double_value).replace("nan", "NaN").replace("inf", "Infinity")
        case _:
            return getattr(value, which)
