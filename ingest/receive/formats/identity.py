"""Session and user, which any span of a trace may carry. `mcp.session.id` is not a conversation."""

from ingest.receive.formats.builder import SpanBuilder

# Under these prefixes the application chooses the last part of the key.
PREFIXES = ("traceloop.association.properties", "ai.telemetry.metadata", "ai.settings.context")


def _keys(standard: list[str], *names: str) -> tuple[str, ...]:
    return (*standard, *(f"{prefix}.{name}" for name in names for prefix in PREFIXES))


SESSION = _keys(
    ["session.id", "gen_ai.conversation.id", "langfuse.session.id"],
    *(
        "session_id",
        "sessionId",
        "conversation_id",
        "conversationId",
        "chat_id",
        "chatId",
        "thread_id",
        "threadId",
    ),
)
USER = _keys(["user.id", "enduser.id", "langfuse.user.id"], "user_id", "userId", "customer_id", "customerId")
_EITHER = frozenset(SESSION + USER)


def read(draft: SpanBuilder) -> None:
    if not _EITHER.isdisjoint(draft.attributes):
        draft.take_label("session_id", *SESSION)
        draft.take_label("user_id", *USER)
