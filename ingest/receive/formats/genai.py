"""OpenTelemetry's GenAI and MCP conventions, old names and new, as most frameworks now send them."""

import re
from typing import Any

from ingest.common import json_text
from ingest.receive.formats import messages
from ingest.receive.formats.builder import SpanBuilder
from ingest.receive.otel import SERVER, OtelEvent

OPERATION = "gen_ai.operation.name"
# Where a prompt and its answer may be.
_MESSAGE_KEYS = (
    ("gen_ai.input.messages", "gen_ai.output.messages"),
    ("gen_ai.prompt", "gen_ai.completion"),
    ("gen_ai.request.messages", "gen_ai.response.text"),  # Sentry
    ("request_data", "response_data"),  # Logfire
)
KIND_BY_OPERATION = {
    "execute_tool": "skill",
    "chat": "llm",
    "generate_content": "llm",
    "text_completion": "llm",
    "embeddings": "llm",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}
_MESSAGE_EVENT = re.compile(r"gen_ai\.(user|assistant|tool)\.message")


def read(builder: SpanBuilder) -> None:
    operation = builder.string(OPERATION)
    if builder.set_kind(KIND_BY_OPERATION.get(operation), "genai") == "llm" and operation == "embeddings":
        builder.span.role = "embedding"


def read_tool(builder: SpanBuilder) -> None:
    builder.take_short_text("name", "gen_ai.tool.name")
    builder.span.name = builder.span.name or builder.otel.name.removeprefix("execute_tool ")[:256]
    builder.take_short_text("call_id", "gen_ai.tool.call.id", "tool_use_id")
    builder.take_params("gen_ai.tool.call.arguments", "gen_ai.tool.input", "tool_arguments")
    builder.take_result("gen_ai.tool.call.result", "gen_ai.tool.output", "tool_response")
    if builder.attributes.get("gen_ai.tool.status") == "error":
        builder.fail()
    if (otel := builder.otel).events:  # where Strands Agents puts the content
        builder.set_params(json_text.parse_if_json(otel.event("gen_ai.tool.message").get("content")))
        result = json_text.parse_if_json(otel.event("gen_ai.choice").get("message"))
        builder.set_result(messages.without_blocks(result))


def read_messages(builder: SpanBuilder) -> None:
    """Read a model's or agent's messages from wherever a version of the conventions has put them."""
    attributes, events = builder.attributes, builder.otel.events
    for prompt_key, answer_key in _MESSAGE_KEYS:
        if prompt_key in attributes or answer_key in attributes:
            builder.set_conversation(builder.parsed(prompt_key), builder.parsed(answer_key))
    if "gen_ai.response.tool_calls" in attributes:
        builder.set_conversation(None, {"tool_calls": builder.parsed("gen_ai.response.tool_calls")})
    if isinstance(listed := builder.parsed("events"), list):  # pydantic-ai's first format
        choices = [event for event in listed if isinstance(event, dict) and "message" in event]
        builder.set_conversation(listed[: len(listed) - len(choices)], choices)
    if "gen_ai.prompt.0.role" in attributes:
        builder.set_flat_conversation("gen_ai.prompt", "gen_ai.completion")
    if not events:
        return
    builder.set_conversation(_prompt_in(events), _choice_in(builder.otel.event("gen_ai.choice")))
    merged = {key: value for event in events for key, value in event.attributes.items()}
    for keys in _MESSAGE_KEYS:
        builder.set_conversation(*(json_text.parse_if_json(merged.get(key)) for key in keys))


def _prompt_in(events: list[OtelEvent]) -> list[dict[str, Any]]:
    prompt = []
    for event in events:
        if match := _MESSAGE_EVENT.fullmatch(event.name):
            fields = _event_fields(event.attributes)
            parsed = {
                key: json_text.parse_if_structured(fields.get(key)) for key in ("content", "tool_calls")
            }
            # Gemini's content is a whole message, with a role of its own.
            is_message = isinstance(content := parsed["content"], dict) and "parts" in content
            prompt.append({"role": match[1], **(content if is_message else fields | parsed)})
    return prompt


def _choice_in(attributes: dict[str, Any]) -> Any:
    fields = _event_fields(attributes)
    message = json_text.parse_if_structured(fields.get("message") or fields.get("content"))
    return {"role": "assistant", "content": message} if isinstance(message, list) else message


def _event_fields(attributes: dict[str, Any]) -> dict[str, Any]:
    """Semantic Kernel for .NET puts an event's fields into one JSON attribute."""
    fields = json_text.parse_if_json(attributes.get("gen_ai.event.content"))
    return fields if isinstance(fields, dict) else attributes


def read_logged_messages(builder: SpanBuilder) -> None:
    """Read messages that came as log records. Assembly gives them to their parent, the model call."""
    builder.span.role, builder.span.source = "messages", "genai"
    for event in builder.otel.events:
        if "gen_ai.tool.definitions" in event.attributes:
            builder.attributes["gen_ai.tool.definitions"] = event.attributes.pop("gen_ai.tool.definitions")
    read_messages(builder)


def read_agent_skill(builder: SpanBuilder) -> None:
    """Read an Agent Skill (a SKILL.md folder). A generic tool runs it, so its name is in an attribute."""
    if builder.string(OPERATION) not in ("", "execute_tool"):
        return
    builder.set_kind("skill", "agent-skills")
    builder.take_short_text("name", "gen_ai.skill.name")
    exit_code = str(builder.attributes.get("process.exit.code") or 0)[:20]
    if exit_code != "0":
        builder.span.error_code = f"exit {exit_code}"
        builder.fail()


def read_mcp(builder: SpanBuilder) -> None:
    """One MCP call has a client span and a server span, which assembly merges."""
    span, attributes = builder.span, builder.attributes
    if attributes["mcp.method.name"] != "tools/call":
        builder.set_kind(None, "mcp")
        return
    builder.set_kind("skill", "mcp")
    span.role = "mcp_server" if builder.otel.kind == SERVER else "mcp_client"
    builder.take_short_text("name", "gen_ai.tool.name", "mcp.tool.name")
    span.name = span.name or builder.otel.name.strip().rpartition(" ")[2][:256]
    code = str(attributes.get("rpc.response.status_code") or attributes.get("rpc.status_code") or "")
    if code.lstrip("-").isdecimal() and code != "0":
        span.error_code = code[:256]
        builder.fail()
