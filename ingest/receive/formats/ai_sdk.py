"""Vercel's AI SDK up to version 6. Version 7 follows the GenAI conventions."""

from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder, dig

AGENTS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read(draft: SpanBuilder) -> None:
    operation = draft.word("ai.operationId")
    if operation == "ai.toolCall":
        draft.declare("skill", "ai-sdk")
        draft.take_label("name", "ai.toolCall.name")
        draft.take_label("call_id", "ai.toolCall.id")
        draft.take_params("ai.toolCall.args")
        draft.take_result("ai.toolCall.result")
    elif operation.endswith((".doGenerate", ".doStream", ".doEmbed")):
        draft.declare("llm", "ai-sdk")
        draft.span.role = "embedding" if operation.endswith(".doEmbed") else ""
        draft.take_label("model", "gen_ai.response.model", "ai.response.model")
        genai.read_model_call(draft)
        draft.take_label("model", "ai.model.id")
        draft.take_count("input_tokens", "ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens")
        draft.take_count("output_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens")
        details = "ai.usage.inputTokenDetails"
        draft.take_count("cached_input_tokens", "ai.usage.cachedInputTokens", f"{details}.cacheReadTokens")
        draft.take_count("cache_write_tokens", f"{details}.cacheWriteTokens")
        answer = {
            "content": draft.word("ai.response.text"),
            "tool_calls": draft.parsed("ai.response.toolCalls"),
        }
        draft.set_conversation(draft.parsed("ai.prompt.messages"), answer)
    elif operation in AGENTS:
        draft.declare("agent", "ai-sdk")
        prompt = draft.parsed("ai.prompt")
        draft.set_conversation(dig(prompt, "prompt") or prompt, draft.word("ai.response.text"))
