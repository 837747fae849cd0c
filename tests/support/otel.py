"""Short builders of OTLP exports."""

import base64
import copy
import json
import math

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.members import T0

TRACE = "5b8efff798038103d269b633813fc60c"
JSON, PROTOBUF = "application/json", "application/x-protobuf"


def span_id(number):
    return f"{number:016x}"


def any_value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": "NaN" if math.isnan(value) else value}
        case list():
            return {"arrayValue": {"values": [any_value(item) for item in value]}}
        case dict():
            return {"kvlistValue": {"values": key_values(value)}}
    return {"stringValue": value}


def key_values(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(attributes=None, *, id=1, parent=None, name="work", at=0, ms=100, events=None, **otlp_fields):
    """A span that starts `at` seconds after T0 (a whole hour two days ago) and lasts `ms`.

    `events` maps names to attributes, and `otlp_fields` are further keys of the OTLP span.
    """
    start = int(T0.timestamp()) * 10**9 + round(at * 10**9)
    return {
        "traceId": TRACE,
        "spanId": span_id(id),
        "parentSpanId": span_id(parent) if parent else "",
        "name": name,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + ms * 10**6),
        "attributes": key_values(attributes or {}),
        "events": [{"name": key, "attributes": key_values(value)} for key, value in (events or {}).items()],
        **otlp_fields,
    }


def tool(skill="weather", attributes=None, **fields):
    """A span of a tool call, in the GenAI conventions."""
    gen_ai_attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": skill}
    return span(gen_ai_attributes | (attributes or {}), **{"name": f"execute_tool {skill}", **fields})


def chat(input_tokens, output_tokens=0, attributes=None, **fields):
    """A span of a model call, in the GenAI conventions."""
    gen_ai_attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": input_tokens,
        "gen_ai.usage.output_tokens": output_tokens,
    }
    return span(gen_ai_attributes | (attributes or {}), **fields)


def request(*spans, resource=None):
    scope_spans = [{"scope": {"name": "tests"}, "spans": list(spans)}]
    return {
        "resourceSpans": [{"resource": {"attributes": key_values(resource or {})}, "scopeSpans": scope_spans}]
    }


def encode(document, content_type):
    if content_type == JSON:
        return json.dumps(document).encode()
    document = copy.deepcopy(document)  # OTLP's JSON has ids in hex, but protobuf's parser wants base64
    for item in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for owner in (item, *item.get("links", ())):
            for key in owner.keys() & {"traceId", "spanId", "parentSpanId"}:
                owner[key] = base64.b64encode(bytes.fromhex(owner[key])).decode()
    return ParseDict(document, ExportTraceServiceRequest()).SerializeToString()


def record(name, attributes=None, *, at=0, **otlp_fields):
    """A log record of this event name, written `at` seconds after T0."""
    time = int(T0.timestamp()) * 10**9 + round(at * 10**9)
    attributes = ({"event.name": name} if name else {}) | (attributes or {})
    return {"timeUnixNano": str(time), "attributes": key_values(attributes), **otlp_fields}


def logs_request(*records, resource=None):
    scope_logs = [{"scope": {"name": "test-logs"}, "logRecords": list(records)}]
    return {
        "resourceLogs": [{"resource": {"attributes": key_values(resource or {})}, "scopeLogs": scope_logs}]
    }
