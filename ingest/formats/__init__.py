"""How agent frameworks spell their work in OpenTelemetry: one small mapping for each."""

from collections.abc import Callable

from ingest.formats import (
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
from ingest.formats.draft import Draft

# A mapping runs when its key is present. A span may speak several dialects, and the first mapping to
# fill a field keeps it, so the particular ones come before the GenAI conventions that they bend.
MAPPINGS: list[tuple[str, Callable[[Draft], None]]] = [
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


def apply(draft: Draft) -> None:
    for key, read in MAPPINGS:
        if key in draft.attributes:
            read(draft)
    identity.read(draft)
