"""OpenTelemetry's GenAI conventions, old names and new: pydantic-ai, AI SDK 7, Google ADK and others."""

from typing import Any

from ingest.common import json_text
from ingest.receive.formats import messages
from ingest.receive.formats.builder import SpanBuilder, dig
from ingest.receive.otel import SERVER

INPUT_MESSAGES, OUTPUT_MESSAGES = "gen_ai.input.messages", "gen_ai.output.messages"
KIND_BY_OPERATION = {
    "execute_tool": "skill",
    "chat": "llm",
    "generate_content": "llm",
    "text_completion": "llm",
    "embeddings": "llm",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}


def read(builder: SpanBuilder) -> None:
    operation = builder.string("gen_ai.operation.name")
    kind = builder.set_kind(KIND_BY_OPERATION.get(operation), "genai")
    if kind == "skill":
        read_tool(builder)
    elif kind != "other":
        builder.set_conversation(builder.parsed(INPUT_MESSAGES), builder.parsed(OUTPUT_MESSAGES))
        # Read usage only from model calls: an agent span repeats their totals under the same keys.
        if kind == "llm":
            read_model_call(builder)
            if operation == "embeddings":
                builder.span.role = "embedding"


def read_tool(builder: SpanBuilder) -> None:
    builder.take_short_text("name", "gen_ai.tool.name")
    builder.span.name = builder.span.name or builder.otel.name.removeprefix("execute_tool ")[:256]
    builder.take_short_text("call_id", "gen_ai.tool.call.id")
    builder.take_params("gen_ai.tool.call.arguments")
    builder.take_result("gen_ai.tool.call.result")


def read_model_call(builder: SpanBuilder) -> None:
    builder.take_short_text("model", "gen_ai.response.model", "gen_ai.request.model")
    builder.take_count("input_tokens", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
    builder.take_count("output_tokens", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
    builder.take_count(
        "cached_input_tokens", "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"
    )
    builder.take_count(
        "cache_write_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
    )
    if "gen_ai.prompt.0.role" in builder.attributes:
        builder.set_flat_conversation("gen_ai.prompt", "gen_ai.completion")


def read_agent_skill(builder: SpanBuilder) -> None:
    """Read an Agent Skill (a SKILL.md folder). A generic tool runs it, so its name is in an attribute."""
    if builder.string("gen_ai.operation.name") not in ("", "execute_tool"):
        return
    builder.set_kind("skill", "agent-skills")
    builder.take_short_text("name", "gen_ai.skill.name")
    read_tool(builder)
    exit_code = str(builder.attributes.get("process.exit.code") or 0)[:20]
    if exit_code != "0":
        builder.span.error_code = f"exit {exit_code}"
        builder.fail()


def read_mcp(builder: SpanBuilder) -> None:
    """One MCP call has a client span and a server span, which assembly merges."""
    if builder.attributes["mcp.method.name"] != "tools/call":
        return
    span, attributes = builder.span, builder.attributes
    builder.set_kind("skill", "mcp")
    span.role = "mcp_server" if builder.otel.kind == SERVER else "mcp_client"
    builder.take_short_text("name", "gen_ai.tool.name")
    span.name = span.name or builder.otel.name.strip().rpartition(" ")[2][:256]
    read_tool(builder)
    if dig(builder.result, "isError") is True:
        builder.fail(messages.text_of(builder.result))
    code = str(attributes.get("rpc.response.status_code") or attributes.get("rpc.status_code") or "")
    if code.lstrip("-").isdecimal() and code != "0":
        span.error_code = code[:256]
        builder.fail()


def read_strands(builder: SpanBuilder) -> None:
    """Strands Agents puts the content of its spans in span events."""
    if builder.attributes.get("gen_ai.tool.status") == "error":
        builder.fail()
    otel = builder.otel
    if not otel.events:
        return
    kind = KIND_BY_OPERATION.get(builder.string("gen_ai.operation.name"))
    choice = json_text.parse_if_json(otel.event("gen_ai.choice").get("message"))
    if kind == "skill":
        builder.set_params(json_text.parse_if_json(otel.event("gen_ai.tool.message").get("content")))
        builder.set_result(_joined_blocks(choice))
    elif kind:
        builder.set_kind(kind, "genai")
        prompt = [
            {"role": "user", "content": json_text.parse_if_structured(event.attributes.get("content"))}
            for event in otel.events
            if event.name == "gen_ai.user.message"
        ]
        builder.set_conversation(prompt, [{"content": choice}] if isinstance(choice, list) else choice)
        # With the latest conventions switched on, the messages are in one event instead.
        details = otel.event("gen_ai.client.inference.operation.details")
        keys = (INPUT_MESSAGES, OUTPUT_MESSAGES)
        builder.set_conversation(*(json_text.parse_if_json(details.get(key)) for key in keys))


def _joined_blocks(blocks: Any) -> Any:
    """Join a list of text blocks, and parse it if it is JSON."""
    if isinstance(blocks, list) and all(isinstance(block, dict) and "text" in block for block in blocks):
        return json_text.parse_if_json(messages.text_of({"content": blocks}))
    return blocks
