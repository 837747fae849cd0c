"""OTLP's JSON encoding. It differs from protobuf's JSON mapping: ids are hex, not base64."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from ingest.common import json_text
from ingest.common.errors import InvalidInput, too_deep
from ingest.common.values import objects
from ingest.receive import limits
from ingest.receive.otel import (
    KINDS,
    LogGroup,
    OtelEvent,
    OtelLogRecord,
    OtelSpan,
    SpanGroup,
    invalid_ids,
    scope_attributes,
)
from skillops.core.errors import InvalidRequest
from skillops.core.ids import canonical

CONTENT_TYPE = "application/json"

_HEX = re.compile(r"[0-9a-f]*")
_INTEGER = re.compile(r"-?[0-9]{1,20}")
# The specification asks for numbers, but files written by protobuf's own printer have names.
_ENUM_BY_NAME = {"STATUS_CODE_OK": 1, "STATUS_CODE_ERROR": 2}
_ENUM_BY_NAME |= {f"SPAN_KIND_{name.upper()}": number for number, name in KINDS.items()}
# Each level of a structured value takes up to four levels of JSON, which must fit in MAX_PARSER_DEPTH.
MAX_DEPTH = 100


def groups(body: bytes) -> Iterator[SpanGroup]:
    for resource, spans in _scopes(body, "Spans", "spans"):
        yield SpanGroup(resource, map(_span_or_error, spans), len(spans))


def log_groups(body: bytes) -> Iterator[LogGroup]:
    for resource, records in _scopes(body, "Logs", "logRecords"):
        yield LogGroup(resource, map(_log_record, records), len(records))


def _scopes(
    body: bytes, signal: str, items_key: str
) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Yield each instrumentation scope's resource, and its spans or log records."""
    key, misspelled_key = f"resource{signal}", f"resource_{signal.lower()}"
    try:
        request = limits.parse_json(json_text.decode_utf8(body) or "{}")
    except InvalidInput as error:
        raise InvalidRequest(f"the body is {error}") from None
    if not isinstance(request, dict):
        raise InvalidRequest(f"the body must be a JSON object with `{key}`")
    if misspelled_key in request:
        raise InvalidRequest(f"OTLP JSON keys are lowerCamelCase: `{key}`, not `{misspelled_key}`")
    for of_resource in objects(request, key):
        resource = _attributes(_object(of_resource, "resource"))
        for of_scope in objects(of_resource, f"scope{signal}"):
            scope = _object(of_scope, "scope")
            scope_values = scope_attributes(_text(scope, "name"), _text(scope, "version"), _attributes(scope))
            yield resource | scope_values, objects(of_scope, items_key)


def success(rejected: int, message: str, unit: str = "Spans") -> bytes:
    partial_success = {f"rejected{unit}": str(rejected), "errorMessage": message}
    return msgspec.json.encode({"partialSuccess": partial_success} if message else {})


def failure(code: int, message: str) -> bytes:
    return msgspec.json.encode({"code": code, "message": message})


def _span_or_error(span: dict[str, Any]) -> OtelSpan:
    """Decode a span. A bad span must not fail the export, because exporters never resend after a 400."""
    try:
        return _span(span)
    except InvalidInput as error:
        span_id, name = (text if isinstance(text := span.get(key), str) else "" for key in ("spanId", "name"))
        return OtelSpan("", span_id, "", name, 0, 0, 0, 0, "", {}, [], [], "", error=error)


def _span(span: dict[str, Any]) -> OtelSpan:
    status = _object(span, "status")
    otel = OtelSpan(
        canonical(_text(span, "traceId")),
        canonical(_text(span, "spanId")),
        canonical(_text(span, "parentSpanId")),
        _text(span, "name"),
        _enum(span, "kind"),
        _integer(span, "startTimeUnixNano"),
        _integer(span, "endTimeUnixNano"),
        _enum(status, "code"),
        _text(status, "message"),
        _attributes(span),
        [_event(event) for event in objects(span, "events")],
        [_link(link) for link in objects(span, "links")],
        _text(span, "traceState"),
    )
    if not _HEX.fullmatch(otel.trace_id + otel.span_id):
        otel.error = invalid_ids()
    return otel


def _log_record(record: dict[str, Any]) -> OtelLogRecord:
    try:
        trace_id, span_id = canonical(_text(record, "traceId")), canonical(_text(record, "spanId"))
        if not _HEX.fullmatch(trace_id + span_id):
            trace_id = span_id = ""  # the specification says to read invalid ids as none
        return OtelLogRecord(
            _text(record, "eventName"),
            _integer(record, "timeUnixNano") or _integer(record, "observedTimeUnixNano"),
            trace_id,
            span_id,
            _attributes(record),
            _value(_object(record, "body"), 0),
        )
    except InvalidInput as error:
        return OtelLogRecord("", 0, "", "", {}, None, error)


def _event(event: dict[str, Any]) -> OtelEvent:
    return OtelEvent(_text(event, "name"), _integer(event, "timeUnixNano"), _attributes(event))


def _link(link: dict[str, Any]) -> dict[str, Any]:
    return {"trace_id": _text(link, "traceId"), "span_id": _text(link, "spanId"), **_attributes(link)}


def _attributes(owner: dict[str, Any], key: str = "attributes", depth: int = 0) -> dict[str, Any]:
    return {_text(pair, "key"): _value(_object(pair, "value"), depth) for pair in objects(owner, key)}


def _value(value: dict[str, Any], depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise too_deep(MAX_DEPTH, subject="a structured attribute")
    if "stringValue" in value:
        return value["stringValue"]
    if "intValue" in value:
        number = value["intValue"]
        return int(number) if isinstance(number, str) and _INTEGER.fullmatch(number) else number
    if "arrayValue" in value:
        return [_value(item, depth + 1) for item in objects(_object(value, "arrayValue"), "values")]
    if "kvlistValue" in value:
        return _attributes(_object(value, "kvlistValue"), "values", depth + 1)
    return next((value[key] for key in ("doubleValue", "boolValue", "bytesValue") if key in value), None)


def _object(owner: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := owner.get(key) or {}, dict):
        raise InvalidInput(f"`{key}` must be an object")
    return value


def _text(owner: dict[str, Any], key: str) -> str:
    if not isinstance(value := owner.get(key) or "", str):
        raise InvalidInput(f"`{key}` must be a string")
    return value


def _enum(owner: dict[str, Any], key: str) -> int:
    value: Any = owner.get(key)
    is_name = isinstance(value, str) and not value.isdecimal()
    return _ENUM_BY_NAME.get(value, 0) if is_name else _integer(owner, key)


def _integer(owner: dict[str, Any], key: str) -> int:
    value = owner.get(key) or 0
    is_digits = isinstance(value, str) and _INTEGER.fullmatch(value)
    if is_digits or (isinstance(value, int | Decimal) and -(2**64) < value < 2**64):
        return int(value)
    raise InvalidInput(f"`{key}` must be a 64-bit whole number")
