"""Vercel's AI SDK up to version 6. Version 7 follows the GenAI conventions."""

from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder, dig

AGENTS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read(builder: SpanBuilder) -> None:
    operation = builder.string("ai.operationId")
    if operation == "ai.toolCall":
        builder.set_kind("skill", "ai-sdk")
        builder.take_label("name", "ai.toolCall.name")
        builder.take_label("call_id", "ai.toolCall.id")
        builder.take_params("ai.toolCall.args")
        builder.take_result("ai.toolCall.result")
    elif operation.endswith((".doGenerate", ".doStream", ".doEmbed")):
        builder.set_kind("llm", "ai-sdk")
        builder.span.role = "embedding" if operation.endswith(".doEmbed") else ""
        builder.take_label("model", "gen_ai.response.model", "ai.response.model")
        genai.read_model_call(builder)
        builder.take_label("model", "ai.model.id")
        builder.take_count("input_tokens", "ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens")
        builder.take_count("output_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens")
        details = "ai.usage.inputTokenDetails"
        builder.take_count("cached_input_tokens", "ai.usage.cachedInputTokens", f"{details}.cacheReadTokens")
        builder.take_count("cache_write_tokens", f"{details}.cacheWriteTokens")
        answer = {
            "content": builder.string("ai.response.text"),
            "tool_calls": builder.parsed("ai.response.toolCalls"),
        }
        builder.set_conversation(builder.parsed("ai.prompt.messages"), answer)
    elif operation in AGENTS:
        builder.set_kind("agent", "ai-sdk")
        prompt = builder.parsed("ai.prompt")
        builder.set_conversation(dig(prompt, "prompt") or prompt, builder.string("ai.response.text"))
