"""OpenInference: the instrumentors that Phoenix uses."""

from ingest.common import json_text
from ingest.receive.formats import messages
from ingest.receive.formats.builder import SpanBuilder, dig

KINDS = {"TOOL": "skill", "LLM": "llm", "EMBEDDING": "llm", "AGENT": "agent"}


def read(draft: SpanBuilder) -> None:
    declared = draft.word("openinference.span.kind").upper()
    kind = draft.declare(KINDS.get(declared), "openinference")
    if kind == "skill":
        _read_tool(draft)
    elif kind == "agent":
        draft.set_conversation(draft.parsed("input.value"), draft.parsed("output.value"))
    elif kind == "llm":
        draft.span.role = "embedding" if declared == "EMBEDDING" else ""
        draft.take_label("model", "llm.model_name", "embedding.model_name")
        draft.take_count("input_tokens", "llm.token_count.prompt")
        draft.take_count("output_tokens", "llm.token_count.completion")
        draft.take_count("cached_input_tokens", "llm.token_count.prompt_details.cache_read")
        draft.take_count("cache_write_tokens", "llm.token_count.prompt_details.cache_write")
        draft.set_conversation(
            messages.unflatten(draft.attributes, "llm.input_messages"),
            messages.unflatten(draft.attributes, "llm.output_messages"),
        )


def _read_tool(draft: SpanBuilder) -> None:
    draft.take_label("name", "tool.name")
    draft.take_label("call_id", "tool.id", "tool_call.id")
    draft.take_params("input.value")
    output = draft.parsed("output.value")
    message = dig(output, "data")
    if isinstance(message, dict) and "content" in message and output.get("type", "tool") == "tool":
        # LangChain's ToolMessage. When the tool handles its own error, this is the only sign of it.
        draft.set_result(json_text.parse_if_json(message["content"]))
        draft.span.call_id = draft.span.call_id or str(message.get("tool_call_id") or "")[:256]
        if message.get("status") == "error":
            draft.fail(message["content"])
    draft.take_result("output.value")
