"""Strands Agents: GenAI spans whose content is in events."""

from typing import Any

from ingest.common import json_text
from ingest.receive.formats import genai, messages
from ingest.receive.formats.builder import SpanBuilder


def read(draft: SpanBuilder) -> None:
    if draft.attributes.get("gen_ai.tool.status") == "error":
        draft.fail()
    otel = draft.otel
    if not otel.events:
        return
    kind = genai.KINDS.get(draft.word("gen_ai.operation.name"))
    choice = json_text.parse_if_json(otel.event("gen_ai.choice").get("message"))
    if kind == "skill":
        draft.set_params(json_text.parse_if_json(otel.event("gen_ai.tool.message").get("content")))
        draft.set_result(_unwrapped(choice))
    elif kind:
        draft.declare(kind, "genai")
        prompt = [
            {"role": "user", "content": json_text.parse_if_structured(event.attributes.get("content"))}
            for event in otel.events
            if event.name == "gen_ai.user.message"
        ]
        draft.set_conversation(prompt, [{"content": choice}] if isinstance(choice, list) else choice)
        # With the latest conventions switched on, the messages are in one event instead.
        details = otel.event("gen_ai.client.inference.operation.details")
        keys = ("gen_ai.input.messages", "gen_ai.output.messages")
        draft.set_conversation(*(json_text.parse_if_json(details.get(key)) for key in keys))


def _unwrapped(blocks: Any) -> Any:
    if isinstance(blocks, list) and all(isinstance(block, dict) and "text" in block for block in blocks):
        return json_text.parse_if_json(messages.text_of({"content": blocks}))
    return blocks
