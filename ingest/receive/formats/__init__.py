"""Reading the OpenTelemetry attributes of agent frameworks, with one module for each format."""

from collections.abc import Callable

from ingest.common.values import MAX_TOKENS
from ingest.receive.formats import genai, identity, vendors
from ingest.receive.formats.builder import SpanBuilder
from skillops.telemetry.spans import Span

# A mapping runs if the span has its attribute. A span may mix formats, and the first mapping to fill a field
# wins, so the specific formats come before the general GenAI conventions.
MAPPINGS: list[tuple[str, Callable[[SpanBuilder], None]]] = [
    ("gen_ai.skill.name", genai.read_agent_skill),
    ("openinference.span.kind", vendors.read_openinference),
    ("langfuse.observation.type", vendors.read_langfuse),
    ("ai.operationId", vendors.read_ai_sdk),
    ("traceloop.span.kind", vendors.read_openllmetry),
    ("llm.request.type", vendors.read_old_openllmetry),
    ("mcp.method.name", genai.read_mcp),
    ("gen_ai.operation.name", genai.read_strands),
    ("gen_ai.operation.name", genai.read),
]


def apply(builder: SpanBuilder) -> None:
    attributes = builder.attributes
    for key, read in MAPPINGS:
        if key in attributes:
            read(builder)
    identity.read(builder)
    if builder.span.cached_input_tokens or builder.span.cache_write_tokens:
        _include_cache(builder.span)


def _include_cache(span: Span) -> None:
    """Make the input count include cached tokens.

    Anthropic counts them apart, and some instrumentors pass that on. An input below the cached count shows
    it.
    """
    cache = (span.cached_input_tokens or 0) + (span.cache_write_tokens or 0)
    if span.input_tokens is not None and span.input_tokens < cache:
        span.input_tokens = min(span.input_tokens + cache, MAX_TOKENS)
