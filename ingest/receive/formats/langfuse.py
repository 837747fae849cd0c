"""Langfuse's SDKs."""

from typing import Any

from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder, dig

KINDS = {"tool": "skill", "generation": "llm", "embedding": "llm", "agent": "agent"}
INPUT, OUTPUT = "langfuse.observation.input", "langfuse.observation.output"


def read(draft: SpanBuilder) -> None:
    declared = draft.word("langfuse.observation.type").lower()
    kind = draft.declare(KINDS.get(declared), "langfuse")
    draft.take_label("version", "langfuse.version")
    draft.take_label("environment", "langfuse.environment")
    if draft.attributes.get("langfuse.observation.level") == "ERROR":
        draft.fail(draft.attributes.get("langfuse.observation.status_message"))
    if kind == "skill":
        if INPUT in draft.attributes and not draft.span.params:
            draft.set_params(_arguments(draft.parsed(INPUT)))
        draft.take_result(OUTPUT)
    elif kind != "other":
        draft.set_conversation(_arguments(draft.parsed(INPUT)), draft.parsed(OUTPUT))
    if kind == "llm":
        draft.span.role = "embedding" if declared == "embedding" else ""
        draft.take_label("model", "langfuse.observation.model.name")
        _read_usage(draft, draft.parsed("langfuse.observation.usage_details"))
        genai.read_model_call(draft)


def _arguments(given: Any) -> Any:
    """The decorator records a function's arguments as {args, kwargs}."""
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"}:
        if not given["args"]:
            return given["kwargs"]
        if not given["kwargs"] and isinstance(given["args"], list) and len(given["args"]) == 1:
            return given["args"][0]
    return given


def _read_usage(draft: SpanBuilder, usage: Any) -> None:
    """Usage comes in the provider's shape, or in Langfuse's own."""
    if not isinstance(usage, dict):
        return

    def total(*keys: str) -> int | None:
        counts = [usage[key] for key in keys if type(usage.get(key)) is int]
        return sum(counts) if counts else None

    # OpenAI's input includes the cache. Anthropic's and Langfuse's own have it in separate counts.
    read = ("cache_read_input_tokens", "input_cache_read", "input_cached_tokens")
    written = ("cache_creation_input_tokens", "input_cache_creation")
    draft.set_count("input_tokens", usage.get("prompt_tokens"))
    draft.set_count(
        "input_tokens", total("input_tokens" if "input_tokens" in usage else "input", *read, *written)
    )
    draft.set_count("output_tokens", usage.get("completion_tokens", usage.get("output_tokens")))
    draft.set_count("output_tokens", total("output", "output_reasoning", "output_reasoning_tokens"))
    draft.set_count("cached_input_tokens", dig(usage, "prompt_tokens_details", "cached_tokens"))
    draft.set_count("cached_input_tokens", dig(usage, "input_tokens_details", "cached_tokens"))
    draft.set_count("cached_input_tokens", total(*read))
    draft.set_count("cache_write_tokens", total(*written))
