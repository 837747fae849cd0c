"""Langfuse's SDKs."""

from typing import Any

from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder, dig

KINDS = {"tool": "skill", "generation": "llm", "embedding": "llm", "agent": "agent"}
INPUT, OUTPUT = "langfuse.observation.input", "langfuse.observation.output"


def read(builder: SpanBuilder) -> None:
    type_name = builder.string("langfuse.observation.type").lower()
    kind = builder.set_kind(KINDS.get(type_name), "langfuse")
    builder.take_label("version", "langfuse.version")
    builder.take_label("environment", "langfuse.environment")
    if builder.attributes.get("langfuse.observation.level") == "ERROR":
        builder.fail(builder.attributes.get("langfuse.observation.status_message"))
    if kind == "skill":
        if INPUT in builder.attributes and not builder.span.params:
            builder.set_params(_arguments(builder.parsed(INPUT)))
        builder.take_result(OUTPUT)
    elif kind != "other":
        builder.set_conversation(_arguments(builder.parsed(INPUT)), builder.parsed(OUTPUT))
    if kind == "llm":
        builder.span.role = "embedding" if type_name == "embedding" else ""
        builder.take_label("model", "langfuse.observation.model.name")
        _read_usage(builder, builder.parsed("langfuse.observation.usage_details"))
        genai.read_model_call(builder)


def _arguments(given: Any) -> Any:
    """Unwrap `{args, kwargs}`, which is how Langfuse's decorator records a function's arguments."""
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"}:
        if not given["args"]:
            return given["kwargs"]
        if not given["kwargs"] and isinstance(given["args"], list) and len(given["args"]) == 1:
            return given["args"][0]
    return given


def _read_usage(builder: SpanBuilder, usage: Any) -> None:
    """Usage comes in the provider's shape, or in Langfuse's own."""
    if not isinstance(usage, dict):
        return

    def total(*keys: str) -> int | None:
        counts = [usage[key] for key in keys if type(usage.get(key)) is int]
        return sum(counts) if counts else None

    # OpenAI's input includes the cache. Anthropic's and Langfuse's own have it in separate counts.
    cache_read = ("cache_read_input_tokens", "input_cache_read", "input_cached_tokens")
    cache_written = ("cache_creation_input_tokens", "input_cache_creation")
    builder.set_count("input_tokens", usage.get("prompt_tokens"))
    builder.set_count(
        "input_tokens",
        total("input_tokens" if "input_tokens" in usage else "input", *cache_read, *cache_written),
    )
    builder.set_count("output_tokens", usage.get("completion_tokens", usage.get("output_tokens")))
    builder.set_count("output_tokens", total("output", "output_reasoning", "output_reasoning_tokens"))
    builder.set_count("cached_input_tokens", dig(usage, "prompt_tokens_details", "cached_tokens"))
    builder.set_count("cached_input_tokens", dig(usage, "input_tokens_details", "cached_tokens"))
    builder.set_count("cached_input_tokens", total(*cache_read))
    builder.set_count("cache_write_tokens", total(*cache_written))
