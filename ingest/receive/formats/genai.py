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


def read(builder: SpanBuilder) -> None:
    operation = builder.string("gen_ai.operation.name")
    kind = builder.set_kind(KINDS.get(operation), "genai")
    if kind == "skill":
        read_tool(builder)
    elif kind != "other":
        builder.set_conversation(
            builder.parsed("gen_ai.input.messages"), builder.parsed("gen_ai.output.messages")
        )
        # Only model calls: agent spans repeat their totals under the same keys.
        if kind == "llm":
            read_model_call(builder)
            if operation == "embeddings":
                builder.span.role = "embedding"


def read_tool(builder: SpanBuilder) -> None:
    builder.take_label("name", "gen_ai.tool.name")
    builder.span.name = builder.span.name or builder.otel.name.removeprefix("execute_tool ")[:256]
    builder.take_label("call_id", "gen_ai.tool.call.id")
    builder.take_params("gen_ai.tool.call.arguments")
    builder.take_result("gen_ai.tool.call.result")


def read_model_call(builder: SpanBuilder) -> None:
    builder.take_label("model", "gen_ai.response.model", "gen_ai.request.model")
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
        flat = builder.attributes
        builder.set_conversation(
            messages.unflatten(flat, "gen_ai.prompt"), messages.unflatten(flat, "gen_ai.completion")
        )
