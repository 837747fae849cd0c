"""Reads recorded OTLP requests, and takes the recording machine out of them."""

import json
import re
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.frameworks.loopback import Export

MESSAGES = {"/v1/traces": ExportTraceServiceRequest, "/v1/logs": ExportLogsServiceRequest}
# Resource attributes that identify a machine without being a path or its name.
PRIVATE_ATTRIBUTES = {
    "host.id",
    "os.version",
    "process.owner",
    "process.executable.path",
    "process.command_args",
}


def scrubber(environment: Path) -> Callable[[str], str]:
    """A function that replaces this machine's paths and name with neutral ones, in any text."""
    neutral = {
        str(environment / "run"): "/app",
        str(environment): "/venv",
        str(Path(sys.base_prefix) / "lib"): "/usr/lib",
        str(Path.home()): "/home/user",
        socket.gethostname(): "host",
    }
    pattern = re.compile("|".join(rf"(?<![\w-]){re.escape(text)}(?![\w-])" for text in neutral))
    return lambda text: pattern.sub(lambda match: neutral[match[0]], text)


def scrubbed(export: Export, scrub: Callable[[str], str]) -> Export:
    if "json" in export.content_type:
        document = json.loads(scrub(export.body.decode()), object_hook=_blank_private)
        return replace(export, body=json.dumps(document, ensure_ascii=False).encode())
    message = MESSAGES[export.path].FromString(export.body)
    _scrub_message(message, scrub)
    return replace(export, body=message.SerializeToString())


def _blank_private(item: dict[str, Any]) -> dict[str, Any]:
    return item | {"value": {"stringValue": ""}} if item.get("key") in PRIVATE_ATTRIBUTES else item


def _scrub_message(message: Any, scrub: Callable[[str], str]) -> None:
    if getattr(message, "key", None) in PRIVATE_ATTRIBUTES:
        message.value.string_value = ""
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, scrub(value))
        elif field.name == "bytes_value":  # some exporters send JSON text as bytes
            message.bytes_value = scrub(value.decode("latin-1")).encode("latin-1")
        elif field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _scrub_message(child, scrub)


def trace_ids(export: Export) -> set[str]:
    if export.path != "/v1/traces":
        return set()
    if "json" in export.content_type:
        resources = json.loads(export.body)["resourceSpans"]
        return {span["traceId"] for r in resources for scope in r["scopeSpans"] for span in scope["spans"]}
    resources = ExportTraceServiceRequest.FromString(export.body).resource_spans
    return {span.trace_id.hex() for r in resources for scope in r.scope_spans for span in scope.spans}
