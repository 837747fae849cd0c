"""Reading the OpenTelemetry attributes of agent frameworks.

A format that a span declares says what kind of span it is. Failing that, the evidence does: a tool's name
makes a call, and a model with tokens makes a model call. Every span of a kind then goes through the same
readers of messages, usage and results.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ingest.common import json_text
from ingest.receive.formats import coding_agents, genai, identity, messages, usage, vendors
from ingest.receive.formats.builder import SpanBuilder, dig
from skillops.telemetry.pricing import price_book
from skillops.telemetry.spans import is_handoff

# Raise this when a change would read stored spans differently. Reprocessing then reads them again.
READER_VERSION = 1

# A mapping runs if the span has its attribute. A span may mix formats, and the first mapping to fill a field
# wins, so the specific formats come before the general GenAI conventions.
MAPPINGS: list[tuple[str, Callable[[SpanBuilder], None]]] = [
    ("otel.log.messages", genai.read_logged_messages),
    ("span.type", coding_agents.read),
    ("event.name", coding_agents.read),
    ("gen_ai.agent.name", coding_agents.read),  # Gemini CLI's spans
    ("busy_ns", coding_agents.read),  # Codex's
    ("gen_ai.skill.name", genai.read_agent_skill),
    ("openinference.span.kind", vendors.read_openinference),
    ("langfuse.observation.type", vendors.read_langfuse),
    ("langsmith.span.kind", vendors.read_langsmith),
    ("ai.operationId", vendors.read_ai_sdk),
    ("traceloop.span.kind", vendors.read_openllmetry),
    ("llm.request.type", vendors.read_old_openllmetry),
    ("spring.ai.kind", vendors.read_spring_ai),
    *((key, partial(vendors.read_typed_span, key)) for key in vendors.TYPED_SPANS),
    ("logfire.msg_template", vendors.read_logfire),
    ("mcp.method.name", genai.read_mcp),
    (genai.OPERATION, genai.read),
    (f"{vendors.ADK}.tool_call_args", vendors.read_adk_tool),
    (f"{vendors.ADK}.llm_request", vendors.read_adk_model_call),
]

TOOL_NAME_KEYS = ("gen_ai.tool.name", "tool.name", "tool_name", "ai.toolCall.name", "mcp.tool.name")
MODEL_KEYS = (
    *("gen_ai.response.model", "ai.response.model", "llm.model_name", "langfuse.observation.model.name"),
    *("llm.response.model", "embedding.model_name", "gen_ai.request.model", "llm.request.model"),
    *("ai.model.id", "model", "model_name"),
)
PROVIDER_KEYS = (
    *("llm.provider", "gen_ai.provider.name", "langsmith.metadata.ls_provider", "ai.model.provider"),
    *("gen_ai.system", "llm.system"),
)
ENDPOINT_KEYS = ("gen_ai.openai.api_base", "llm.openai.api_base", "url.full", "server.address")
TIER_KEYS = (
    *("openai.response.service_tier", "gen_ai.openai.response.service_tier", "gen_ai.response.service_tier"),
    *("openai.request.service_tier", "gen_ai.openai.request.service_tier", "gen_ai.request.service_tier"),
)
PLACEHOLDER_ID = "__fake_id__"  # openai-agents gives it to every response of the chat API
BOOKKEEPING_TOOLS = ("(merged tools)", "(merged)")  # ADK adds one after parallel calls

_MODEL_OPERATION = re.compile(r"chat|complet|generat|respons|embed")
# An attribute with such a name belongs to a model call or a tool call.
_AI_KEY = re.compile(
    r"tokens|token_(?:count|usage)|\b(?:llm|tool|prompt|completion)s?[._ ]|_tool|function_call"
    r"|gen_ai\.(?:request|response|usage|input|output)"
)


def apply(builder: SpanBuilder) -> None:
    span, attributes = builder.span, builder.attributes
    if builder.otel.name.startswith(("claude_code.", "gemini_cli.")) or (
        attributes.get(genai.OPERATION) == "tool_call"
    ):
        coding_agents.read(builder)
    for key, read in MAPPINGS:
        if key in attributes:
            read(builder)
    if span.kind == "other" and not span.role and attributes:
        _recognise(builder)
    if span.kind == "skill":
        genai.read_tool(builder)
        if span.name in BOOKKEEPING_TOOLS or is_handoff(span.name, span.params, span.result):
            span.kind, span.role = "other", "not_a_call"
    elif span.kind != "other":
        genai.read_messages(builder)
        if span.kind == "llm" or _has_model_and_tokens(builder):
            _read_model_call(builder)
    identity.read(builder)
    span.reader_version = READER_VERSION


def _recognise(builder: SpanBuilder) -> None:
    """Set the kind of a span that no format has claimed. Assembly checks "inferred" spans for repeats."""
    span, attributes = builder.span, builder.attributes
    operation = builder.string(genai.OPERATION) or builder.otel.name.partition(" ")[0]
    if span.source != "mcp" and any(map(builder.string, TOOL_NAME_KEYS)):
        span.kind, span.role = "skill", "inferred"
        builder.take_short_text("name", *TOOL_NAME_KEYS)
    elif operation == "invoke_agent":
        span.kind = "agent"
    elif _has_model_and_tokens(builder) or (
        "gen_ai.request.model" in attributes and _MODEL_OPERATION.search(operation)
    ):
        span.kind, span.role = "llm", "embedding" if "embed" in operation else "inferred"
    elif span.source in ("otel", "genai") and _looks_like_ai(attributes):
        # LiteLLM repeats each model call's raw request in a child span.
        span.role = "" if builder.otel.name == "raw_gen_ai_request" else "unrecognised"


def _looks_like_ai(attributes: dict[str, Any]) -> bool:
    has_ai_type = any(value in ("TOOL", "LLM", "tool", "llm") for value in attributes.values())
    return has_ai_type or bool(_AI_KEY.search(" ".join(attributes) + " "))


def _has_model_and_tokens(builder: SpanBuilder) -> bool:
    return any(map(builder.string, MODEL_KEYS)) and bool(usage.keys_in(builder.attributes))


def _read_model_call(builder: SpanBuilder) -> None:
    span, attributes, tier = builder.span, builder.attributes, None
    if span.kind == "agent":  # its usage is usually a total, which counts only if its model calls are missing
        span.role = "inferred"
    builder.take_short_text("model", *MODEL_KEYS)
    builder.take_short_text("response_id", "gen_ai.response.id", "ai.response.id")
    for envelope in builder.envelopes:
        for key in messages.USAGE_KEYS:
            if key in envelope:
                builder.usage_objects.append(envelope[key])
        tier = tier or envelope.get("service_tier")
        # Only beside the model's name is an id the provider's. Frameworks give messages ids of their own.
        if model := messages.first(envelope, ("model", "model_name", "modelVersion", "model_version")):
            builder.set_short_text("model", model)
            response_id = messages.first(envelope, ("response_id", "responseId", "id"))
            builder.set_short_text("response_id", None if response_id == PLACEHOLDER_ID else response_id)
    # LiteLLM prints the provider's object as Python does.
    builder.usage_objects.append(json_text.parse_python(builder.string("metadata.usage_object")))
    usage.read(span, attributes, builder.usage_objects, tier or messages.first(attributes, TIER_KEYS))
    span.provider = span.provider or _provider(builder)


def _provider(builder: SpanBuilder) -> str:
    attributes = builder.attributes
    endpoint = messages.first(attributes, ENDPOINT_KEYS)
    if not endpoint and "base_url" in builder.string("llm.invocation_parameters"):
        endpoint = dig(builder.parsed("llm.invocation_parameters"), "base_url")
    name, port = messages.first(attributes, PROVIDER_KEYS), attributes.get("server.port")
    if not name and "ls_provider" in builder.string("metadata"):  # LangChain's, through OpenInference
        name = dig(builder.parsed("metadata"), "ls_provider")
    return price_book.provider_id(str(name or "")[:100], str(endpoint or "")[:200], str(port or "")[:5])
