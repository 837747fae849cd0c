"""Filling a span's fields from its OpenTelemetry attributes."""

from typing import Any

import msgspec

from ingest.common import json_text, values
from ingest.receive.formats import messages, results
from ingest.receive.otel import OtelSpan
from skillops.telemetry.spans import AnsweredCall, Span

MAX_CONTEXT_LENGTH = 4000
MAX_CALLS_PER_REPLY = 256


class SpanBuilder:
    """A span that the formats fill in.

    No setter overwrites a field that has a value. A `take_` method removes the attribute that it has stored
    in full, so that the value is not stored twice.
    """

    def __init__(self, otel: OtelSpan, span: Span, encoder: json_text.FieldEncoder) -> None:
        self.otel, self.span, self.encoder = otel, span, encoder
        self.attributes = otel.attributes
        self.verdict: results.Verdict | None = None  # on the call's result
        self.usage_objects: list[Any] = []  # the provider's own, with the most trusted first
        self.envelopes: list[dict[str, Any]] = []  # see `messages.Reply`

    def set_kind(self, kind: str | None, source: str) -> str:
        """Set the span's kind and its `source` format, unless an earlier format has. Return its kind."""
        span = self.span
        if span.kind == "other" and (kind or span.source == "otel"):
            span.kind, span.source = kind or "other", source
        return span.kind

    def string(self, key: str) -> str:
        """Return an attribute if it is a string, else ""."""
        return value if isinstance(value := self.attributes.get(key), str) else ""

    def take_short_text(self, field: str, *keys: str) -> None:
        for key in keys:
            if key in self.attributes and (value := self.attributes[key]) and type(value) in (str, int):
                if self.set_short_text(field, value) and len(str(value)) <= values.MAX_SHORT_TEXT:
                    del self.attributes[key]
                return

    def set_short_text(self, field: str, value: Any) -> bool:
        """Return False if the value is unusable, or the field is already set."""
        if not value or type(value) not in (str, int) or getattr(self.span, field):
            return False
        setattr(self.span, field, str(value)[: values.MAX_SHORT_TEXT])
        return True

    def take_params(self, *keys: str) -> None:
        for key in keys:
            if not self.span.params and key in self.attributes:
                self.set_params(json_text.parse_if_json(self.attributes.pop(key)))

    def take_result(self, *keys: str) -> None:
        for key in keys:
            if not self.span.result and key in self.attributes:
                result = self.parsed(key)
                self.set_result(result)
                if self.verdict is None or self.verdict.result is result:  # no wrapper was left out
                    del self.attributes[key]

    def parsed(self, key: str) -> Any:
        return json_text.parse_if_json(self.attributes.get(key))

    def set_params(self, value: Any) -> None:
        if not self.span.params and value is not None:
            self.span.params = self.encoder.json(value)

    def set_result(self, value: Any) -> None:
        if not self.span.result and value is not None:
            self.verdict = results.judge(value)
            self.span.result = self.encoder.json(self.verdict.result)
            self.set_short_text("call_id", self.verdict.call_id)

    def fail(self, message: Any = None) -> None:
        self.span.status = "failed"
        if message and not self.span.error_message:
            self.span.error_message = self.encoder.text(message)

    def set_conversation(self, prompt: Any, answer: Any) -> None:
        """Take the user's request from a model's or agent's input, and its decision from the output."""
        span, is_agent = self.span, self.span.kind == "agent"
        if prompt and not (span.context and (is_agent or span.tool_results)):
            read_prompt = messages.read_prompt(prompt)
            span.context = span.context or self.encoder.text(read_prompt.request[:MAX_CONTEXT_LENGTH])
            if read_prompt.answered and not (is_agent or span.tool_results):
                span.tool_results = self._encode_answered(read_prompt.answered[:MAX_CALLS_PER_REPLY])
        if not answer:
            return
        reply = messages.read_reply(answer)
        span.next_text = span.next_text or (reply.text and self.encoder.text(reply.text))
        if not is_agent:
            self.envelopes += reply.envelopes
            if (calls := reply.calls[:MAX_CALLS_PER_REPLY]) and not span.requested_params:
                span.requested = json_text.dumps([(call.id, call.name) for call in calls])
                span.requested_params = json_text.dumps([self._raw(call.params) for call in calls])
                span.next_action, span.next_skill = "call_skill", calls[0].name
        if reply.text and not span.next_action:
            span.next_action = "respond"

    def _encode_answered(self, answered: list[tuple[messages.ToolCall | None, messages.ToolResult]]) -> str:
        rows = []
        for call, result in answered:
            value = messages.without_blocks(json_text.parse_if_json(result.result))
            verdict, outcome = results.judge(value, failed=result.failed), Span("", "", 0)
            results.apply(verdict, outcome, self.encoder, sets_status=True)
            call = call or messages.ToolCall("", result.name, None)
            content = self._raw(call.params), self._raw(verdict.result)
            error = outcome.error_class, outcome.error_code, outcome.error_message
            rows.append(AnsweredCall(verdict.failed, result.id or call.id, call.name, *content, *error))
        return json_text.dumps(rows)

    def _raw(self, value: Any) -> msgspec.Raw:
        """Encode one value of a list, so that a long one is cut without breaking the list."""
        return msgspec.Raw(self.encoder.json(value))

    def set_flat_conversation(self, *prefixes: str) -> None:
        """Like `set_conversation`, for a prompt and an answer that are each spread over prefixed keys."""
        self.set_conversation(*(messages.unflatten(self.attributes, prefix) for prefix in prefixes))


def dig(value: Any, *path: str) -> Any:
    """Follow keys through nested dicts. Return None if one is missing."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
