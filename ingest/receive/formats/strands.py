"""Strands Agents: GenAI spans whose content is in span events."""

from typing import Any

from ingest.common import json_text
from ingest.receive.formats import genai, messages
from ingest.receive.formats.builder import SpanBuilder


def read(builder: SpanBuilder) -> None:
    if builder.attributes.get("gen_ai.tool.status") == "error":
        builder.fail()
    otel = builder.otel
    if not otel.events:
        return
    kind = genai.KINDS.get(builder.string("gen_ai.operation.name"))
    choice = json_text.parse_if_json(otel.event("gen_ai.choice").get("message"))
    if kind == "skill":
        builder.set_params(json_text.parse_if_json(otel.event("gen_ai.tool.message").get("content")))
        builder.set_result(_unwrapped(choice))
    elif kind:
        builder.set_kind(kind, "genai")
        prompt = [
            {"role": "user", "content": json_text.parse_if_structured(event.attributes.get("content"))}
            for event in otel.events
            if event.name == "gen_ai.user.message"
        ]
        builder.set_conversation(prompt, [{"content": choice}] if isinstance(choice, list) else choice)
        # With the latest conventions switched on, the messages are in one event instead.
        details = otel.event("gen_ai.client.inference.operation.details")
        keys = ("gen_ai.input.messages", "gen_ai.output.messages")
        builder.set_conversation(*(json_text.parse_if_json(details.get(key)) for key in keys))


def _unwrapped(blocks: Any) -> Any:
    """Join a list of text blocks, and parse it if it is JSON."""
    if isinstance(blocks, list) and all(isinstance(block, dict) and "text" in block for block in blocks):
        return json_text.parse_if_json(messages.text_of({"content": blocks}))
    return blocks
