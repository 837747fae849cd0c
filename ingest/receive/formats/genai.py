"""OpenTelemetry's GenAI conventions, old names and new: pydantic-ai, AI SDK 7, Google ADK and others."""

from ingest.receive.formats import messages
from ingest.receive.formats.builder import SpanBuilder

KINDS = {
    "execute_tool": "skill",
    "chat": "llm",
    "generate_content": "llm",
    "text_completion": "llm",
    "embeddings": "llm",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}


def read(draft: SpanBuilder) -> None:
    operation = draft.word("gen_ai.operation.name")
    kind = draft.declare(KINDS.get(operation), "genai")
    if kind == "skill":
        read_tool(draft)
    elif kind != "other":
        draft.set_conversation(draft.parsed("gen_ai.input.messages"), draft.parsed("gen_ai.output.messages"))
        # Only model calls: agent spans repeat their totals under the same keys.
        if kind == "llm":
            read_model_call(draft)
            if operation == "embeddings":
                draft.span.role = "embedding"


def read_tool(draft: SpanBuilder) -> None:
    draft.take_label("name", "gen_ai.tool.name")
    draft.span.name = draft.span.name or draft.otel.name.removeprefix("execute_tool ")[:256]
    draft.take_label("call_id", "gen_ai.tool.call.id")
    draft.take_params("gen_ai.tool.call.arguments")
    draft.take_result("gen_ai.tool.call.result")


def read_model_call(draft: SpanBuilder) -> None:
    draft.take_label("model", "gen_ai.response.model", "gen_ai.request.model")
    draft.take_count("input_tokens", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
    draft.take_count("output_tokens", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
    draft.take_count(
        "cached_input_tokens", "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"
    )
    draft.take_count(
        "cache_write_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
    )
    if "gen_ai.prompt.0.role" in draft.attributes:
        flat = draft.attributes
        draft.set_conversation(
            messages.unflatten(flat, "gen_ai.prompt"), messages.unflatten(flat, "gen_ai.completion")
        )
