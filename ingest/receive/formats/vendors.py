"""Vendors' own attribute formats: Vercel's AI SDK, Langfuse, OpenInference and OpenLLMetry."""

from typing import Any

from ingest.common import json_text
from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder, dig

AI_SDK_AGENT_OPERATIONS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
LANGFUSE_KINDS = {"tool": "skill", "generation": "llm", "embedding": "llm", "agent": "agent"}
LANGFUSE_INPUT, LANGFUSE_OUTPUT = "langfuse.observation.input", "langfuse.observation.output"
OPENINFERENCE_KINDS = {"TOOL": "skill", "LLM": "llm", "EMBEDDING": "llm", "AGENT": "agent"}
OPENLLMETRY_KINDS = {"tool": "skill", "workflow": "agent", "agent": "agent"}


def read_ai_sdk(builder: SpanBuilder) -> None:
    """Read Vercel's AI SDK up to version 6. Version 7 follows the GenAI conventions."""
    operation = builder.string("ai.operationId")
    if operation == "ai.toolCall":
        builder.set_kind("skill", "ai-sdk")
        builder.take_short_text("name", "ai.toolCall.name")
        builder.take_short_text("call_id", "ai.toolCall.id")
        builder.take_params("ai.toolCall.args")
        builder.take_result("ai.toolCall.result")
    elif operation.endswith((".doGenerate", ".doStream", ".doEmbed")):
        builder.set_kind("llm", "ai-sdk")
        builder.span.role = "embedding" if operation.endswith(".doEmbed") else ""
        builder.take_short_text("model", "gen_ai.response.model", "ai.response.model")
        genai.read_model_call(builder)
        builder.take_short_text("model", "ai.model.id")
        builder.take_count("input_tokens", "ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens")
        builder.take_count("output_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens")
        details = "ai.usage.inputTokenDetails"
        builder.take_count("cached_input_tokens", "ai.usage.cachedInputTokens", f"{details}.cacheReadTokens")
        builder.take_count("cache_write_tokens", f"{details}.cacheWriteTokens")
        text, calls = builder.string("ai.response.text"), builder.parsed("ai.response.toolCalls")
        builder.set_conversation(builder.parsed("ai.prompt.messages"), {"content": text, "tool_calls": calls})
    elif operation in AI_SDK_AGENT_OPERATIONS:
        builder.set_kind("agent", "ai-sdk")
        prompt = builder.parsed("ai.prompt")
        builder.set_conversation(dig(prompt, "prompt") or prompt, builder.string("ai.response.text"))


def read_langfuse(builder: SpanBuilder) -> None:
    type_name = builder.string("langfuse.observation.type").lower()
    kind = builder.set_kind(LANGFUSE_KINDS.get(type_name), "langfuse")
    builder.take_short_text("version", "langfuse.version")
    builder.take_short_text("environment", "langfuse.environment")
    if builder.attributes.get("langfuse.observation.level") == "ERROR":
        builder.fail(builder.attributes.get("langfuse.observation.status_message"))
    if kind == "skill":
        if LANGFUSE_INPUT in builder.attributes and not builder.span.params:
            builder.set_params(_unwrapped_arguments(builder.parsed(LANGFUSE_INPUT)))
        builder.take_result(LANGFUSE_OUTPUT)
    elif kind != "other":
        prompt = _unwrapped_arguments(builder.parsed(LANGFUSE_INPUT))
        builder.set_conversation(prompt, builder.parsed(LANGFUSE_OUTPUT))
    if kind == "llm":
        builder.span.role = "embedding" if type_name == "embedding" else ""
        builder.take_short_text("model", "langfuse.observation.model.name")
        _read_langfuse_usage(builder, builder.parsed("langfuse.observation.usage_details"))
        genai.read_model_call(builder)


def _unwrapped_arguments(value: Any) -> Any:
    """Unwrap `{args, kwargs}`, which is how Langfuse's decorator records a function's arguments."""
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"}:
        if not value["args"]:
            return value["kwargs"]
        if not value["kwargs"] and isinstance(value["args"], list) and len(value["args"]) == 1:
            return value["args"][0]
    return value


def _read_langfuse_usage(builder: SpanBuilder, usage: Any) -> None:
    """Usage comes in the provider's format, or in Langfuse's own."""
    if not isinstance(usage, dict):
        return

    def total(*keys: str) -> int | None:
        counts = [usage[key] for key in keys if type(usage.get(key)) is int]
        return sum(counts) if counts else None

    # OpenAI's input count includes cached tokens. Anthropic and Langfuse count them separately.
    read_keys = ("cache_read_input_tokens", "input_cache_read", "input_cached_tokens")
    write_keys = ("cache_creation_input_tokens", "input_cache_creation")
    builder.set_count("input_tokens", usage.get("prompt_tokens"))
    uncached_key = "input_tokens" if "input_tokens" in usage else "input"
    builder.set_count("input_tokens", total(uncached_key, *read_keys, *write_keys))
    builder.set_count("output_tokens", usage.get("completion_tokens", usage.get("output_tokens")))
    builder.set_count("output_tokens", total("output", "output_reasoning", "output_reasoning_tokens"))
    builder.set_count("cached_input_tokens", dig(usage, "prompt_tokens_details", "cached_tokens"))
    builder.set_count("cached_input_tokens", dig(usage, "input_tokens_details", "cached_tokens"))
    builder.set_count("cached_input_tokens", total(*read_keys))
    builder.set_count("cache_write_tokens", total(*write_keys))


def read_openinference(builder: SpanBuilder) -> None:
    """Read the spans of the instrumentors that Phoenix uses."""
    type_name = builder.string("openinference.span.kind").upper()
    kind = builder.set_kind(OPENINFERENCE_KINDS.get(type_name), "openinference")
    if kind == "skill":
        _read_openinference_tool(builder)
    elif kind == "agent":
        builder.set_conversation(builder.parsed("input.value"), builder.parsed("output.value"))
    elif kind == "llm":
        builder.span.role = "embedding" if type_name == "EMBEDDING" else ""
        builder.take_short_text("model", "llm.model_name", "embedding.model_name")
        builder.take_count("input_tokens", "llm.token_count.prompt")
        builder.take_count("output_tokens", "llm.token_count.completion")
        builder.take_count("cached_input_tokens", "llm.token_count.prompt_details.cache_read")
        builder.take_count("cache_write_tokens", "llm.token_count.prompt_details.cache_write")
        builder.set_flat_conversation("llm.input_messages", "llm.output_messages")


def _read_openinference_tool(builder: SpanBuilder) -> None:
    builder.take_short_text("name", "tool.name")
    builder.take_short_text("call_id", "tool.id", "tool_call.id")
    builder.take_params("input.value")
    output = builder.parsed("output.value")
    message = dig(output, "data")
    if isinstance(message, dict) and "content" in message and output.get("type", "tool") == "tool":
        # LangChain's ToolMessage. If the tool caught its own error, only this message's status shows it.
        builder.set_result(json_text.parse_if_json(message["content"]))
        builder.span.call_id = builder.span.call_id or str(message.get("tool_call_id") or "")[:256]
        if message.get("status") == "error":
            builder.fail(message["content"])
    builder.take_result("output.value")


def read_openllmetry(builder: SpanBuilder) -> None:
    """Read Traceloop's spans, whose arguments and results are wrapped in LangChain's objects."""
    kind = OPENLLMETRY_KINDS.get(builder.string("traceloop.span.kind"))
    if builder.attributes.get("gen_ai.task.status") == "failure":
        builder.fail()
    if kind is None or builder.set_kind(kind, "openllmetry") != "skill":
        return
    builder.take_short_text("name", "gen_ai.tool.name", "traceloop.entity.name")
    builder.take_short_text("call_id", "traceloop.association.properties.lc_tool_call_id")

    arguments = builder.parsed("gen_ai.tool.call.arguments") or builder.parsed("traceloop.entity.input")
    if isinstance(arguments, dict) and "input_str" in arguments:
        arguments = arguments.get("inputs") or json_text.parse_if_json(arguments["input_str"])
    elif isinstance(arguments, dict) and arguments.keys() == {"args", "kwargs"} and not arguments["args"]:
        arguments = arguments["kwargs"]
    elif isinstance(arguments, dict) and arguments.keys() == {"inputs"}:
        arguments = arguments["inputs"]
    builder.set_params(arguments)

    result = builder.parsed("gen_ai.tool.call.result") or builder.parsed("traceloop.entity.output")
    if isinstance(message := dig(result, "output", "kwargs"), dict) and "content" in message:
        result = json_text.parse_if_json(message["content"])
        if message.get("status") == "error":
            builder.fail(result)
    elif isinstance(result, dict) and result.keys() == {"output", "kwargs"}:
        result = json_text.parse_if_json(result["output"])
    builder.set_result(result)


def read_old_openllmetry(builder: SpanBuilder) -> None:
    """Read a model call from the versions before `gen_ai.operation.name`."""
    operation = builder.string("llm.request.type")
    if operation in ("chat", "completion", "embedding") and builder.set_kind("llm", "openllmetry") == "llm":
        builder.span.role = "embedding" if operation == "embedding" else ""
        genai.read_model_call(builder)
