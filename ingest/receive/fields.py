"""The fields of an event, and how each is set on a span. OTLP's `skillops.FIELD` attributes use them too."""

from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from typing import Any

from ingest.common import json_text, values
from ingest.common.errors import InvalidInput
from skillops.operations.models import Reason
from skillops.telemetry import spans
from skillops.telemetry.pricing import price_book
from skillops.telemetry.spans import Span

Validator = Callable[[Any], Any]

_milliseconds = partial(values.number, maximum=values.MAX_DURATION_MS)
OBJECT_FIELDS = ("usage", "caller", "next_decision", "error")
ID_FIELDS = ("trace_id", "span_id", "parent_span_id")


class FieldSetter:
    """Validates fields and sets them on spans. Make one for each request."""

    def __init__(self, zone: tzinfo, expired_before_us: int = 0) -> None:
        self.expired_before_us = expired_before_us  # retention has expired all earlier times
        self.encoder = encoder = json_text.FieldEncoder()

        def payload(value: Any) -> str:
            return encoder.json(json_text.parse_if_structured(value))

        # By the event's field: the Span attribute, and the validator.
        self.by_field: dict[str, tuple[str, Validator]] = {
            "trace_id": ("trace_id", values.span_identifier),
            "span_id": ("span_id", values.span_identifier),
            "parent_span_id": ("parent_span_id", values.span_identifier),
            "start_time": ("start_us", partial(values.instant, zone=zone)),
            "duration_ms": ("duration_ms", _milliseconds),
            "external_ms": ("external_ms", _milliseconds),
            "kind": ("kind", partial(values.choice, allowed=spans.KINDS)),
            "name": ("name", values.short_text),
            "version": ("version", values.short_text),
            "environment": ("environment", values.short_text),
            "agent": ("agent", values.short_text),
            "server": ("server", values.short_text),
            "trigger": ("trigger", partial(values.choice, allowed=spans.TRIGGERS)),
            "status": ("status", partial(values.choice, allowed=spans.STATUSES)),
            "error_class": ("error_class", partial(values.choice, allowed=spans.ERROR_CLASSES)),
            "error_code": ("error_code", values.short_text),
            "error_message": ("error_message", encoder.text),
            "error": ("error_message", encoder.text),
            "error.type": ("error_code", values.short_text),
            "error.code": ("error_code", values.short_text),
            "error.message": ("error_message", encoder.text),
            "retryable": ("retryable", values.flag),
            "confirmed": ("confirmed", values.flag),
            "fallback": ("fallback", partial(values.choice, allowed=spans.FALLBACKS)),
            "fallback_of": ("fallback_of", values.span_identifier),
            "context": ("context", encoder.text),
            "confidence": ("confidence", partial(values.number, maximum=1)),
            "candidates": ("candidates", _candidates),
            "params": ("params", payload),
            "raw_params": ("raw_params", encoder.json),
            "result": ("result", payload),
            "call_id": ("call_id", values.short_text),
            "requested": ("requested", _requested),
            "next_decision": ("next_text", encoder.text),
            "next_decision.action": ("next_action", partial(values.choice, allowed=spans.ACTIONS)),
            "next_decision.skill": ("next_skill", values.short_text),
            "next_decision.text": ("next_text", encoder.text),
            "usage.model": ("model", values.short_text),
            "usage.provider": ("provider", lambda name: price_book.provider_id(values.short_text(name))),
            "usage.input_tokens": ("input_tokens", values.count),
            "usage.output_tokens": ("output_tokens", values.count),
            "usage.prompt_tokens": ("input_tokens", values.count),
            "usage.completion_tokens": ("output_tokens", values.count),
            "usage.cached_input_tokens": ("cached_input_tokens", values.count),
            "usage.cache_write_tokens": ("cache_write_tokens", values.count),
            "usage.cost_usd": ("cost_usd", partial(values.number, maximum=values.MAX_COST_USD)),
            "caller.user_id": ("user_id", values.identifier),
            "caller.session_id": ("session_id", values.identifier),
            "caller.permission": ("permission", encoder.text),
            "caller.channel": ("channel", values.short_text),
        }

    def set(self, span: Span, name: str, value: Any, unknown_fields: dict[str, Any]) -> None:
        """Set a field, or put it in `unknown_fields` if events have no field of that name."""
        if name in OBJECT_FIELDS and isinstance(value, dict):
            for key, member_value in value.items():
                self.set(span, f"{name}.{key}", member_value, unknown_fields)
        elif name in self.by_field:
            span_attribute, validate = self.by_field[name]
            if value is not None and (value != "" or name in ("params", "result")):
                try:
                    setattr(span, span_attribute, validate(value))
                except InvalidInput as error:
                    error.field = name
                    if name in ID_FIELDS:
                        error.reason = Reason.INVALID_ID
                    raise
        elif name not in OBJECT_FIELDS:
            unknown_fields[name] = value
        elif value not in (None, ""):
            raise InvalidInput("must be an object", field=name)


def _candidates(value: Any) -> str:
    value = json_text.parse_if_structured(value)
    if not isinstance(value, list):
        raise InvalidInput("must be a list of skill names")
    return json_text.dumps([values.short_text(name) for name in value])


def _requested(value: Any) -> str:
    value = json_text.parse_if_structured(value)
    if not isinstance(value, list) or not all(isinstance(call, dict) for call in value):
        raise InvalidInput("must be a list of {call_id, skill}")
    pairs = [[values.short_text(call.get(key) or "") for key in ("call_id", "skill")] for call in value]
    return json_text.dumps(pairs) if pairs else ""
