"""Reading the OpenTelemetry attributes of agent frameworks, with one function for each format."""

from collections.abc import Callable

from ingest.common.values import MAX_TOKENS
from ingest.receive.formats import coding_agents, genai, vendors
from ingest.receive.formats.builder import SpanBuilder
from skillops.telemetry.spans import Span

# A mapping runs if the span has its attribute. A span may mix formats, and the first mapping to fill a field
# wins, so the specific formats come before the general GenAI conventions.
MAPPINGS: list[tuple[str, Callable[[SpanBuilder], None]]] = [
    ("span.type", coding_agents.read),
    ("event.name", coding_agents.read),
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


def _custom_keys(*subjects: str) -> list[str]:
    """Return likely keys for `SUBJECT_id`, in the formats that let an application name its own metadata."""
    prefixes = ("traceloop.association.properties", "ai.telemetry.metadata", "ai.settings.context")
    names = [name for subject in subjects for name in (f"{subject}_id", f"{subject}Id")]
    return [f"{prefix}.{name}" for name in names for prefix in prefixes]


# Any span may carry these keys. `mcp.session.id` is left out: it names a connection, not a conversation.
SESSION_KEYS = ["session.id", "gen_ai.conversation.id", "langfuse.session.id"]
SESSION_KEYS += _custom_keys("session", "conversation", "chat", "thread")
USER_KEYS = ["user.id", "enduser.id", "langfuse.user.id", *_custom_keys("user", "customer")]
_ID_KEYS = frozenset(SESSION_KEYS + USER_KEYS)


def apply(builder: SpanBuilder) -> None:
    attributes = builder.attributes
    for key, read in MAPPINGS:
        if key in attributes:
            read(builder)
    if not _ID_KEYS.isdisjoint(attributes):  # most spans have none, and this saves a look-up for each key
        builder.take_short_text("session_id", *SESSION_KEYS)
        builder.take_short_text("user_id", *USER_KEYS)
    if builder.span.cached_input_tokens or builder.span.cache_write_tokens:
        _add_cached_input_tokens(builder.span)


def _add_cached_input_tokens(span: Span) -> None:
    """Add the cached tokens to an input count that is too low to include them, as Anthropic's can be."""
    cached_tokens = (span.cached_input_tokens or 0) + (span.cache_write_tokens or 0)
    if span.input_tokens is not None and span.input_tokens < cached_tokens:
        span.input_tokens = min(span.input_tokens + cached_tokens, MAX_TOKENS)
