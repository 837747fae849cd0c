"""Who a span belongs to: its session, end user, agent and MCP server. Any span may say."""

import re
from typing import Any

from ingest.common.values import MAX_SHORT_TEXT
from ingest.receive.formats.builder import SpanBuilder

# Under these, an application names its own metadata. OpenInference has it as JSON, in `metadata`.
_METADATA_PREFIXES = (
    *("traceloop.association.properties", "ai.telemetry.metadata", "ai.settings.context"),
    *("langsmith.metadata", "langfuse.observation.metadata", "langfuse.trace.metadata"),
)


def _id_names(*subjects: str) -> list[str]:
    return [name for subject in subjects for name in (f"{subject}_id", f"{subject}Id")]


_METADATA_NAMES = {
    "session_id": _id_names("session", "conversation", "chat", "thread"),
    "user_id": _id_names("user", "customer"),
    "agent": ["lc_agent_name", "agent_name"],
    "version": ["skillops.version"],
}
# `mcp.session.id` is left out: it names a connection, not a conversation.
_STANDARD_KEYS = {
    "session_id": [
        *("session.id", "gen_ai.conversation.id", "langfuse.session.id"),
        "spring.ai.chat.client.conversation.id",
    ],
    "user_id": ["user.id", "enduser.id", "langfuse.user.id"],
    "agent": ["gen_ai.agent.name", "agent.name", "ai.telemetry.functionId"],
    "version": [],
}
_KEYS = {
    field: keys + [f"{prefix}.{name}" for name in _METADATA_NAMES[field] for prefix in _METADATA_PREFIXES]
    for field, keys in _STANDARD_KEYS.items()
}
_FIELD_BY_KEY = {key: field for field, keys in _KEYS.items() for key in keys}
SERVER_KEYS = ("mcp.server.name", "fastmcp.server.name")
# What OpenTelemetry and FastMCP make up when nobody gives a name. FastMCP's changes with every start.
_DEFAULT_NAME = re.compile(r"unknown_service(?::.*)?|FastMCP(?:-[0-9a-f]{4})?")


def service_name(resource: dict[str, Any]) -> str:
    name = str(resource.get("service.name") or "")[:MAX_SHORT_TEXT]
    return "" if _DEFAULT_NAME.fullmatch(name) else name


def read(builder: SpanBuilder) -> None:
    span, attributes = builder.span, builder.attributes
    for field in {_FIELD_BY_KEY[key] for key in _FIELD_BY_KEY.keys() & attributes.keys()}:
        builder.take_short_text(field, *_KEYS[field])
    if "metadata" in attributes and isinstance(metadata := builder.parsed("metadata"), dict):
        for field, names in _METADATA_NAMES.items():
            for name in names:
                builder.set_short_text(field, metadata.get(name))
    if span.kind == "skill" or span.role == "mcp_handler":
        for key in SERVER_KEYS:
            builder.set_short_text("server", attributes.get(key))
        if span.server and _DEFAULT_NAME.fullmatch(span.server):
            span.server = ""
        if span.role in ("mcp_server", "mcp_handler"):
            span.server = span.server or span.service
