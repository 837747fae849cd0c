"""OTLP's protobuf encoding."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from ingest.receive import limits
from ingest.receive.otel import LogGroup, OtelEvent, OtelLogRecord, OtelSpan, SpanGroup, scope_attributes
from skillops.core.errors import InvalidRequest

CONTENT_TYPE = "application/x-protobuf"


def groups(body: bytes) -> Iterator[SpanGroup]:
    for resource_spans in _parse(body, service.ExportTraceServiceRequest).resource_spans:
        resource = _attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            spans = scope_spans.spans
            # Lazy, so that each span is converted while it is still in the CPU's cache.
            yield SpanGroup(resource | _scope(scope_spans.scope), map(_span, spans), len(spans))


def log_groups(body: bytes) -> Iterator[LogGroup]:
    for resource_logs in _parse(body, logs_service_pb2.ExportLogsServiceRequest).resource_logs:
        resource = _attributes(resource_logs.resource.attributes)
        for scope_logs in resource_logs.scope_logs:
            records = scope_logs.log_records
            yield LogGroup(resource | _scope(scope_logs.scope), map(_log_record, records), len(records))


def success(rejected: int, message: str, unit: str = "Spans") -> bytes:
    """The response to any signal: in protobuf, they differ only in the names of their fields."""
    partial = service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message)
    response = service.ExportTraceServiceResponse(partial_success=partial if message else None)
    return response.SerializeToString()


def failure(code: int, message: str) -> bytes:
    return Status(code=code, message=message).SerializeToString()


def _repair_utf8(body: bytes, descriptor: Descriptor) -> bytes:
    """Replace invalid UTF-8 in an export's strings with U+FFFD. Any other defect raises DecodeError.

    A sender that truncates a value at a byte limit can split a Chinese character. Protobuf would refuse the
    whole request, and the exporter would not send it again.
    """
    export = _export_with_byte_strings(descriptor.full_name).FromString(body)
    _repair_strings(export, descriptor)
    return export.SerializeToString()


def _repair_strings(message: Message, descriptor: Descriptor) -> None:
    for raw_field, value in message.ListFields():
        field = descriptor.fields_by_number[raw_field.number]
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                _repair_strings(inner, field.message_type)
        elif field.type == FieldDescriptor.TYPE_STRING:
            if isinstance(value, bytes):
                setattr(message, field.name, _valid_utf8(value))
            else:
                value[:] = [_valid_utf8(item) for item in value]


def _valid_utf8(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()


@cache
def _export_with_byte_strings(name: str) -> type[Message]:
    """Build OTLP's export message with each string declared as bytes, which protobuf does not validate."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, service, logs_pb2, logs_service_pb2):
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        messages = list(file.message_type)
        while messages:
            message = messages.pop()
            messages += message.nested_type
            for field in message.field:
                if field.type == FieldDescriptorProto.TYPE_STRING:
                    field.type = FieldDescriptorProto.TYPE_BYTES
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _parse(body: bytes, export: Any) -> Any:
    """Parse the body as a message of the class `export`."""
    limits.check_protobuf(body, export.DESCRIPTOR)
    with suppress(DecodeError):
        return export.FromString(body)
    try:
        return export.FromString(_repair_utf8(body, export.DESCRIPTOR))
    except DecodeError as error:
        raise InvalidRequest(f"{limits.not_an_export(export.DESCRIPTOR)}: {error}") from error


def _scope(scope: common_pb2.InstrumentationScope) -> dict[str, Any]:
    return scope_attributes(scope.name, scope.version, _attributes(scope.attributes))


def _log_record(record: logs_pb2.LogRecord) -> OtelLogRecord:
    return OtelLogRecord(
        record.event_name,
        record.time_unix_nano or record.observed_time_unix_nano,
        record.trace_id.hex(),
        record.span_id.hex(),
        _attributes(record.attributes),
        _value(record.body),
    )


def _span(span: trace_pb2.Span) -> OtelSpan:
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


def _link(link: trace_pb2.Span.Link) -> dict[str, Any]:
    return {"trace_id": link.trace_id.hex(), "span_id": link.span_id.hex(), **_attributes(link.attributes)}


def _attributes(pairs: Any) -> dict[str, Any]:
    # The hottest loop of intake. Nearly every value is a string or an integer, and reading those directly is
    # faster than asking which type is set. A slice also iterates faster than the field itself.
    attributes = {}
    for pair in pairs[:]:
        value = pair.value
        attributes[pair.key] = value.string_value or value.int_value or _value(value)
    return attributes


def _value(value: common_pb2.AnyValue) -> Any:
    match field_name := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values[:]]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "double_value" if not math.isfinite(value.double_value):
            return str(value.double_value).replace("nan", "NaN").replace("inf", "Infinity")
        case _:
            return getattr(value, field_name)
