"""The contract's event fields, and how each is set on a span. `skillops.FIELD` attributes use them too."""

from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from typing import Any

from ingest.common import json_text, values
from skillops.core.errors import InvalidRequest
from skillops.telemetry import spans
from skillops.telemetry.spans import Span

Check = Callable[[Any], Any]

_milliseconds = partial(values.number, most=values.MAX_DURATION_MS)
GROUPS = ("usage", "caller", "next_decision", "error")


class FieldSetter:
    def __init__(self, zone: tzinfo, expired_before_us: int = 0) -> None:
        self.expired_before_us = expired_before_us
        self.clean = clean = json_text.FieldEncoder()

        def payload(value: Any) -> str:
            return clean.json(json_text.parse_if_structured(value))

        # The event's name for a field -> the span's name for it, and its check.
        self.table: dict[str, tuple[str, Check]] = {
            "trace_id": ("trace_id", values.span_identifier),
            "span_id": ("span_id", values.span_identifier),
            "parent_span_id": ("parent_span_id", values.span_identifier),
            "start_time": ("start_us", partial(values.instant, zone=zone)),
            "duration_ms": ("duration_ms", _milliseconds),
            "external_ms": ("external_ms", _milliseconds),
            "kind": ("kind", partial(values.choice, allowed=spans.KINDS)),
            "name": ("name", values.label),
            "version": ("version", values.label),
            "environment": ("environment", values.label),
            "status": ("status", partial(values.choice, allowed=spans.STATUSES)),
            "error_class": ("error_class", partial(values.choice, allowed=spans.ERROR_CLASSES)),
            "error_code": ("error_code", values.label),
            "error_message": ("error_message", clean.text),
            "error": ("error_message", clean.text),
            "error.type": ("error_code", values.label),
            "error.code": ("error_code", values.label),
            "error.message": ("error_message", clean.text),
            "retryable": ("retryable", values.flag),
            "confirmed": ("confirmed", values.flag),
            "fallback": ("fallback", partial(values.choice, allowed=spans.FALLBACKS)),
            "fallback_of": ("fallback_of", values.span_identifier),
            "context": ("context", clean.text),
            "confidence": ("confidence", partial(values.number, most=1)),
            "candidates": ("candidates", _candidates),
            "params": ("params", payload),
            "raw_params": ("raw_params", clean.json),
            "result": ("result", payload),
            "call_id": ("call_id", values.label),
            "requested": ("requested", _requested),
            "next_decision": ("next_text", clean.text),
            "next_decision.action": ("next_action", partial(values.choice, allowed=spans.ACTIONS)),
            "next_decision.skill": ("next_skill", values.label),
            "next_decision.text": ("next_text", clean.text),
            "usage.model": ("model", values.label),
            "usage.input_tokens": ("input_tokens", values.count),
            "usage.output_tokens": ("output_tokens", values.count),
            "usage.prompt_tokens": ("input_tokens", values.count),
            "usage.completion_tokens": ("output_tokens", values.count),
            "usage.cached_input_tokens": ("cached_input_tokens", values.count),
            "usage.cache_write_tokens": ("cache_write_tokens", values.count),
            "usage.cost_usd": ("cost_usd", partial(values.number, most=1e9)),
            "caller.user_id": ("user_id", values.identifier),
            "caller.session_id": ("session_id", values.identifier),
            "caller.permission": ("permission", clean.text),
            "caller.channel": ("channel", values.label),
        }

    def set(self, span: Span, name: str, value: Any, unknown: dict[str, Any]) -> None:
        """Set a field, or put it in `unknown` if the contract has no such name."""
        if name in GROUPS and isinstance(value, dict):
            for key, inner in value.items():
                self.set(span, f"{name}.{key}", inner, unknown)
        elif name in self.table:
            target, check = self.table[name]
            if value is not None and (value != "" or name in ("params", "result")):
                try:
                    setattr(span, target, check(value))
                except InvalidRequest as error:
                    raise InvalidRequest(error, field=name) from None
        elif name not in GROUPS:
            unknown[name] = value
        elif value not in (None, ""):
            raise InvalidRequest("must be an object", field=name)


def _candidates(value: Any) -> str:
    value = json_text.parse_if_structured(value)
    if not isinstance(value, list):
        raise InvalidRequest("must be a list of skill names")
    return json_text.dumps([values.label(name) for name in value])


def _requested(value: Any) -> str:
    value = json_text.parse_if_structured(value)
    if not isinstance(value, list) or not all(isinstance(call, dict) for call in value):
        raise InvalidRequest("must be a list of {call_id, skill}")
    pairs = [[values.label(call.get(key) or "") for key in ("call_id", "skill")] for call in value]
    return json_text.dumps(pairs) if pairs else ""


def read_failure_from_result(
    span: Span, result: Any, clean: json_text.FieldEncoder, *, decides_status: bool
) -> None:
    """Take a failure from a result that is an envelope. A business record's own `status` is not one."""
    if not isinstance(result, dict):
        return
    if decides_status and (
        _says(result, "result", ("failed",))
        or ("data" in result and _says(result, "status", ("error", "failed")))
    ):
        span.status = "failed"
    if span.status != "failed":
        return
    error = result.get("error")
    details = result | error if isinstance(error, dict) else result
    code = details.get("error_code") or details.get("code")
    if not span.error_code and isinstance(code, str | int):
        span.error_code = str(code)[: values.MAX_LABEL]
    messages = (details.get(key) for key in ("error_message", "message", "error", "user_message"))
    if not span.error_message:
        span.error_message = clean.text(next((m for m in messages if m and isinstance(m, str)), ""))
    if not span.error_class and details.get("error_class") in spans.ERROR_CLASSES:
        span.error_class = details["error_class"]
    if span.retryable is None and isinstance(details.get("retryable"), bool):
        span.retryable = details["retryable"]


def _says(result: dict[str, Any], key: str, words: tuple[str, ...]) -> bool:
    return isinstance(value := result.get(key), str) and value.lower() in words
