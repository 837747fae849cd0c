"""Converting what Jaeger and Grafana Tempo offer for download back to the OTLP JSON that it came from."""

import base64
import re
from typing import Any

from ingest.common import values
from skillops.core.errors import InvalidRequest

Json = dict[str, Any]

_ID_DIGITS = {"traceId": 32, "spanId": 16, "parentSpanId": 16}
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_VALUE_KEYS = {"int64": "intValue", "float64": "doubleValue", "bool": "boolValue", "binary": "bytesValue"}


def from_tempo(download: Json) -> Json:
    """Tempo writes OTLP with its older key names, and with ids in base64 or without leading zeros."""
    resources = []
    for batch in values.objects(download, "batches") or values.objects(download, "resourceSpans"):
        if "scope_spans" in batch:
            raise InvalidRequest("OTLP JSON keeps its spans under `scopeSpans`")
        scopes = [
            {
                "scope": group.get("scope") or group.get("instrumentationLibrary"),
                "spans": list(map(_with_hex_ids, values.objects(group, "spans"))),
            }
            for group in values.objects(batch, "scopeSpans")
            or values.objects(batch, "instrumentationLibrarySpans")
        ]
        resources.append({"resource": batch.get("resource"), "scopeSpans": scopes})
    return {"resourceSpans": resources}


def _with_hex_ids(span: Json) -> Json:
    ids = {key: _hex_id(span[key], digits) for key, digits in _ID_DIGITS.items() if key in span}
    if isinstance(links := span.get("links"), list):
        ids["links"] = [_with_hex_ids(link) if isinstance(link, dict) else link for link in links]
    return span | ids


def _hex_id(value: Any, digits: int) -> Any:
    if not isinstance(value, str):
        return value  # the server gives the reason
    text = base64.b64decode(value).hex() if _BASE64_ID.fullmatch(value) else value
    return text.zfill(digits) if text.strip("0") else ""


def from_jaeger(download: Json) -> Json:
    """Convert a search result, which has traces under `data`, or one trace."""
    resources = []
    for trace in values.objects(download, "data") if "data" in download else [download]:
        processes = trace["processes"] if isinstance(trace.get("processes"), dict) else {}
        by_process = {key: _resource(process) for key, process in processes.items()}
        for span in values.objects(trace, "spans"):
            tags = _attributes(span, "tags")
            scope = {
                key: _pop(tags, f"otel.scope.{key}") or _pop(tags, f"otel.library.{key}")
                for key in ("name", "version")
            }
            resource = by_process.get(str(span.get("processID"))) or _resource(span.get("process"))
            resources.append(
                {"resource": resource, "scopeSpans": [{"scope": scope, "spans": [_span(span, tags)]}]}
            )
    return {"resourceSpans": resources}


def _resource(process: Any) -> Json:
    process = process if isinstance(process, dict) else {}
    name = {"service.name": {"stringValue": process["serviceName"]}} if process.get("serviceName") else {}
    return {"attributes": _pairs(name | _attributes(process, "tags"))}


def _span(span: Json, tags: dict[str, Json]) -> Json:
    """Jaeger keeps in tags what OTLP has fields for."""
    start_ns, references = _nanoseconds(span, "startTime"), values.objects(span, "references")
    in_trace = [entry for entry in references if entry.get("traceID") in (None, span.get("traceID"))]
    parent = min(in_trace, key=lambda entry: entry.get("refType") != "CHILD_OF", default={})
    code = str(_pop(tags, "otel.status_code")).upper()
    if (
        str(tags.get("error", {}).get("boolValue") or tags.get("error", {}).get("stringValue")).lower()
        == "true"
    ):
        del tags["error"]
        code = "ERROR"
    fields = {
        "traceId": span.get("traceID"),
        "spanId": span.get("spanID"),
        "parentSpanId": parent.get("spanID") or span.get("parentSpanID"),
        "name": span.get("operationName"),
        "kind": f"SPAN_KIND_{_pop(tags, 'span.kind') or 'internal'}".upper(),
        "startTimeUnixNano": start_ns,
        "endTimeUnixNano": start_ns + _nanoseconds(span, "duration"),
        "status": {"code": f"STATUS_CODE_{code}", "message": _pop(tags, "otel.status_description")},
        "events": list(map(_event, values.objects(span, "logs"))),
        "links": [
            {"traceId": r.get("traceID"), "spanId": r.get("spanID")} for r in references if r is not parent
        ],
    }
    return _with_hex_ids(fields | {"attributes": _pairs(tags)})


def _event(log: Json) -> Json:
    fields = _attributes(log, "fields")
    name = _pop(fields, "event")
    return {"name": name, "timeUnixNano": _nanoseconds(log, "timestamp"), "attributes": _pairs(fields)}


def _nanoseconds(owner: Json, key: str) -> int:
    if not isinstance(microseconds := owner.get(key) or 0, int):
        raise InvalidRequest(f"`{key}` must be a whole number of microseconds")
    return microseconds * 1000


def _attributes(owner: Json, key: str) -> dict[str, Json]:
    return {
        str(tag.get("key")): {_VALUE_KEYS.get(str(tag.get("type")), "stringValue"): tag.get("value")}
        for tag in values.objects(owner, key)
    }


def _pop(attributes: dict[str, Json], key: str) -> Any:
    return attributes.pop(key, {}).get("stringValue")


def _pairs(attributes: dict[str, Json]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in attributes.items()]
