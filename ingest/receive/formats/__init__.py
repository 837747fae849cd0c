"""How agent frameworks spell their work in OpenTelemetry: one small mapping for each."""

from collections.abc import Callable

from ingest.common.values import MAX_TOKENS
from ingest.receive.formats import (
    agent_skills,
    ai_sdk,
    genai,
    identity,
    langfuse,
    mcp,
    openinference,
    openllmetry,
    strands,
)
from ingest.receive.formats.builder import SpanBuilder
from skillops.telemetry.spans import Span

# A mapping runs when its key is present. A span may speak several dialects, and the first mapping to
# fill a field keeps it, so the particular ones come before the GenAI conventions that they bend.
MAPPINGS: list[tuple[str, Callable[[SpanBuilder], None]]] = [
    ("gen_ai.skill.name", agent_skills.read),
    ("openinference.span.kind", openinference.read),
    ("langfuse.observation.type", langfuse.read),
    ("ai.operationId", ai_sdk.read),
    ("traceloop.span.kind", openllmetry.read),
    ("llm.request.type", openllmetry.read_old_model_call),
    ("mcp.method.name", mcp.read),
    ("gen_ai.operation.name", strands.read),
    ("gen_ai.operation.name", genai.read),
]


def apply(draft: SpanBuilder) -> None:
    attributes = draft.attributes
    for key, read in MAPPINGS:
        if key in attributes:
            read(draft)
    identity.read(draft)
    if draft.span.cached_input_tokens or draft.span.cache_write_tokens:
        _include_cache(draft.span)


def _include_cache(span: Span) -> None:
    """Anthropic counts the cache apart from the input. A count smaller than its cache was passed on so."""
    cache = (span.cached_input_tokens or 0) + (span.cache_write_tokens or 0)
    if span.input_tokens is not None and span.input_tokens < cache:
        span.input_tokens = min(span.input_tokens + cache, MAX_TOKENS)
