"""The session and user ids, which any span of a trace may carry."""

from ingest.receive.formats.builder import SpanBuilder

# Under these prefixes the application chooses the last part of the key.
PREFIXES = ("traceloop.association.properties", "ai.telemetry.metadata", "ai.settings.context")


def _custom_keys(*subjects: str) -> list[str]:
    names = [name for subject in subjects for name in (f"{subject}_id", f"{subject}Id")]
    return [f"{prefix}.{name}" for name in names for prefix in PREFIXES]


# Not `mcp.session.id`, which identifies a connection and not a conversation.
SESSION_KEYS = ["session.id", "gen_ai.conversation.id", "langfuse.session.id"]
SESSION_KEYS += _custom_keys("session", "conversation", "chat", "thread")
USER_KEYS = ["user.id", "enduser.id", "langfuse.user.id", *_custom_keys("user", "customer")]
_ID_KEYS = frozenset(SESSION_KEYS + USER_KEYS)


def read(builder: SpanBuilder) -> None:
    if not _ID_KEYS.isdisjoint(builder.attributes):  # most spans have none, and this saves 42 look-ups
        builder.take_label("session_id", *SESSION_KEYS)
        builder.take_label("user_id", *USER_KEYS)
