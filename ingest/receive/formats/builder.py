"""Filling a span's fields from its OpenTelemetry attributes."""

from typing import Any

from ingest.common import json_text, values
from ingest.common.errors import InvalidInput
from ingest.receive.formats import messages
from ingest.receive.otel import OtelSpan
from skillops.telemetry.spans import Span

MAX_CONTEXT_LENGTH = 4000


class SpanBuilder:
    """A span that the formats fill in.

    No setter overwrites a field that has a value. A `take_` method removes the attribute that it has stored
    in full, so that the value is not stored twice.
    """

    def __init__(self, otel: OtelSpan, span: Span, encoder: json_text.FieldEncoder) -> None:
        self.otel, self.span, self.encoder = otel, span, encoder
        self.attributes = otel.attributes
        self.result: Any = None  # `span.result` before it was encoded

    def set_kind(self, kind: str | None, source: str) -> str:
        """Set the span's kind and its `source` format, unless an earlier format has. Return its kind."""
        span = self.span
        if span.kind == "other":
            span.kind, span.source = kind or "other", source
        return span.kind

    def string(self, key: str) -> str:
        """Return an attribute if it is a string, else ""."""
        return value if isinstance(value := self.attributes.get(key), str) else ""

    def take_short_text(self, field: str, *keys: str) -> None:
        for key in keys:
            if key in self.attributes and (value := self.attributes[key]) and type(value) in (str, int):
                if not getattr(self.span, field):
                    if len(text := str(value)) <= values.MAX_SHORT_TEXT:
                        del self.attributes[key]
                    setattr(self.span, field, text[: values.MAX_SHORT_TEXT])
                return

    def take_count(self, field: str, *keys: str) -> None:
        """Set a count from the first usable key. The keys are synonyms, so their values are not summed."""
        for key in keys:
            if key in self.attributes and self.set_count(field, self.attributes[key]):
                del self.attributes[key]
                return

    def set_count(self, field: str, value: Any) -> bool:
        """Set a token count. Return False if the value is unusable, or the field is already set."""
        if value is None or getattr(self.span, field) is not None:
            return False
        try:
            setattr(self.span, field, values.count(value))
        except InvalidInput:
            return False
        return True

    def take_params(self, key: str) -> None:
        if not self.span.params and key in self.attributes:
            self.set_params(json_text.parse_if_json(self.attributes.pop(key)))

    def take_result(self, key: str) -> None:
        if not self.span.result and key in self.attributes:
            self.set_result(json_text.parse_if_json(self.attributes.pop(key)))

    def parsed(self, key: str) -> Any:
        return json_text.parse_if_json(self.attributes.get(key))

    def set_params(self, value: Any) -> None:
        if not self.span.params and value is not None:
            self.span.params = self.encoder.json(value)

    def set_result(self, value: Any) -> None:
        if not self.span.result and value is not None:
            self.span.result, self.result = self.encoder.json(value), value

    def fail(self, message: Any = None) -> None:
        self.span.status = "failed"
        if message and not self.span.error_message:
            self.span.error_message = self.encoder.text(message)

    def set_conversation(self, prompt: Any, answer: Any) -> None:
        """Take the user's request from a model's or agent's input, and its decision from the output."""
        span = self.span
        if prompt and not span.context:
            span.context = self.encoder.text(messages.last_request(prompt)[:MAX_CONTEXT_LENGTH])
        if answer and not span.next_action:
            text, requested = messages.parse_reply(answer)
            span.next_text = text and self.encoder.text(text)
            if requested and span.kind == "llm":
                span.requested = json_text.dumps(requested)
                span.next_action, span.next_skill = "call_skill", requested[0][1]
            elif text:
                span.next_action = "respond"

    def set_flat_conversation(self, *prefixes: str) -> None:
        """Like `set_conversation`, for a prompt and an answer that are each spread over prefixed keys."""
        self.set_conversation(*(messages.unflatten(self.attributes, prefix) for prefix in prefixes))


def dig(value: Any, *path: str) -> Any:
    """Follow keys through nested dicts. Return None if one is missing."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
