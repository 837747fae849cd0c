"""OpenInference: the instrumentors that Phoenix uses."""

from ingest.common import json_text
from ingest.receive.formats import messages
from ingest.receive.formats.builder import SpanBuilder, dig

KINDS = {"TOOL": "skill", "LLM": "llm", "EMBEDDING": "llm", "AGENT": "agent"}


def read(builder: SpanBuilder) -> None:
    type_name = builder.string("openinference.span.kind").upper()
    kind = builder.set_kind(KINDS.get(type_name), "openinference")
    if kind == "skill":
        _read_tool(builder)
    elif kind == "agent":
        builder.set_conversation(builder.parsed("input.value"), builder.parsed("output.value"))
    elif kind == "llm":
        builder.span.role = "embedding" if type_name == "EMBEDDING" else ""
        builder.take_label("model", "llm.model_name", "embedding.model_name")
        builder.take_count("input_tokens", "llm.token_count.prompt")
        builder.take_count("output_tokens", "llm.token_count.completion")
        builder.take_count("cached_input_tokens", "llm.token_count.prompt_details.cache_read")
        builder.take_count("cache_write_tokens", "llm.token_count.prompt_details.cache_write")
        builder.set_conversation(
            messages.unflatten(builder.attributes, "llm.input_messages"),
            messages.unflatten(builder.attributes, "llm.output_messages"),
        )


def _read_tool(builder: SpanBuilder) -> None:
    builder.take_label("name", "tool.name")
    builder.take_label("call_id", "tool.id", "tool_call.id")
    builder.take_params("input.value")
    output = builder.parsed("output.value")
    message = dig(output, "data")
    if isinstance(message, dict) and "content" in message and output.get("type", "tool") == "tool":
        # LangChain's ToolMessage. When the tool handles its own error, this is the only sign of it.
        builder.set_result(json_text.parse_if_json(message["content"]))
        builder.span.call_id = builder.span.call_id or str(message.get("tool_call_id") or "")[:256]
        if message.get("status") == "error":
            builder.fail(message["content"])
    builder.take_result("output.value")
