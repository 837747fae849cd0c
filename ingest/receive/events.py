"""Reading the body of `POST /api/v1/events` into spans."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from itertools import islice
from typing import Any

from django.conf import settings

from ingest.common import json_text, values
from ingest.common.errors import InvalidInput, too_deep
from ingest.receive import limits
from ingest.receive.fields import FieldSetter
from ingest.receive.formats import READER_VERSION, results, usage
from skillops.core.errors import InvalidRequest
from skillops.core.times import now_us
from skillops.operations.models import Reason
from skillops.telemetry.spans import Span

REQUIRED_FIELDS = ("trace_id", "span_id", "start_time")
# With more bad events than this the whole request is refused: listing millions would take minutes.
MAX_REJECTIONS = 10_000

_NONBLANK_LINE = re.compile(rb"(?>\s*\n)?+(?:\s*+\Z|([^\n]+))")


def read(body: bytes, zone: tzinfo, expired_before_us: int = 0) -> tuple[list[Span], dict[int, InvalidInput]]:
    """Return the spans of the valid events, and the error of each invalid event by its index."""
    fields, now, max_spans = FieldSetter(zone, expired_before_us), now_us(), settings.MAX_REQUEST_SPANS
    spans, errors = [], {}
    for index, event in enumerate(_events(body)):
        if index >= max_spans:
            raise limits.too_many_spans()
        try:
            spans.append(_span(event, fields, now))
        except InvalidInput as error:
            errors[index] = error
        if len(errors) > MAX_REJECTIONS:
            summary = f"more than {MAX_REJECTIONS} events are unusable, so none was stored"
            message = f"{summary}; the first: {errors[min(errors)].full_message}"
            raise InvalidInput(message, Reason.UNREADABLE, safe_message=summary)
    return spans, errors


def _events(body: bytes) -> Iterator[Any]:
    """Yield each event. For a bad line of JSON Lines, yield its InvalidInput instead."""
    if not body or body.isspace():
        raise InvalidRequest("the body is empty")
    try:
        document = limits.parse_json(json_text.decode_utf8(body))
    except InvalidInput as error:
        first_lines = list(islice(_lines(body), 2))
        # A first line that opens a bracket and leaves it open starts a pretty-printed document.
        if len(first_lines) == 1 or first_lines[0].rstrip().endswith((b"[", b"{", b",")):
            where = f" of line {error.line}" if isinstance(error, json_text.NotJSON) else ""
            raise InvalidRequest(f"the body is {error}{where}") from None
    else:
        yield from _events_in(document)
        return
    if next(islice(_lines(body), settings.MAX_REQUEST_SPANS, None), None):
        raise limits.too_many_spans()
    for line in _lines(body):
        try:
            yield from _events_in(limits.parse_json(json_text.decode_utf8(line)))
        except json_text.TooDeepToParse as error:
            yield InvalidInput(f"the line is {error}", error.reason, safe_message=error.safe_message)
        except InvalidInput as error:
            safe_message = f"the line is {error.safe_message}"
            yield InvalidInput(f"the line is {error}", error.reason, safe_message=safe_message)


def _lines(body: bytes) -> Iterator[bytes]:
    """Yield the lines that are not blank. A regex skips the blank ones, as there may be millions."""
    return (match[1] for match in _NONBLANK_LINE.finditer(body) if match[1])


def _events_in(document: Any) -> list[Any]:
    """Return the events of a document: one event, an array, or `{"events": [...]}`."""
    if isinstance(document, dict) and "trace_id" not in document and isinstance(document.get("events"), list):
        document = document["events"]
    if isinstance(document, list) and len(document) > settings.MAX_REQUEST_SPANS:
        raise limits.too_many_spans()
    return document if isinstance(document, list) else [document]


def _span(event: Any, fields: FieldSetter, now: int) -> Span:
    if isinstance(event, InvalidInput):
        raise event
    if not isinstance(event, dict):
        raise InvalidInput("an event must be a JSON object", Reason.NOT_AN_EVENT)
    for name in REQUIRED_FIELDS:
        if event.get(name) in (None, ""):
            raise InvalidInput("is required", Reason.MISSING_FIELD, field=name)
    span = Span("", "", 0, source="event", reader_version=READER_VERSION)
    attributes: dict[str, Any] = {}
    unknown_fields: dict[str, Any] = {}
    for name, value in event.items():
        if isinstance(value, dict | list) and json_text.is_too_deep(value):
            raise too_deep(fields.encoder.max_nesting, field=name[:100])
        if name == "attributes" and isinstance(value, dict):
            attributes |= value
        elif name != "skill" and not (name == "attributes" and value is None):
            fields.set(span, name, value, unknown_fields)
    values.check_start_time(span.start_us, now, fields.expired_before_us)
    _set_skill(span, event.get("skill"), unknown_fields)
    for name, value in unknown_fields.items():
        attributes[f"event.{name}" if name in attributes else name] = value
    verdict = results.judge(
        json_text.parse_if_structured(event.get("result")), failed=span.status == "failed"
    )
    results.apply(verdict, span, fields.encoder, sets_status=not event.get("status"))
    if isinstance(stated_usage := event.get("usage"), dict):
        read_provider_usage(span, unknown_fields, counts_prompt="prompt_tokens" in stated_usage)
    _read_top_level_caller(span, attributes)
    span.attributes = fields.encoder.mapping(attributes)
    return span


def read_provider_usage(span: Span, unknown_fields: dict[str, Any], *, counts_prompt: bool = False) -> None:
    """Read the rest of `usage`, which may be a provider's own object. Its keys stay among the attributes."""
    if rest := {key[6:]: value for key, value in unknown_fields.items() if key.startswith("usage.")}:
        # The input count's name is a sign of whether it includes the cache.
        input_key = "prompt_tokens" if counts_prompt else "input_tokens"
        known = {input_key: span.input_tokens, "output_tokens": span.output_tokens}
        known |= {
            "cached_input_tokens": span.cached_input_tokens,
            "cache_write_tokens": span.cache_write_tokens,
        }
        usage.read(span, {}, [rest | known])


def _set_skill(span: Span, skill: Any, unknown_fields: dict[str, Any]) -> None:
    try:
        skill = "" if skill is None else values.short_text(skill).strip()
    except InvalidInput as error:
        error.field = "skill"
        raise
    if span.kind != "skill":
        # On a routing decision or a model call, `skill` is the skill that it chose.
        span.next_skill = span.next_skill or skill
    elif not skill:
        raise InvalidInput("is required when kind is skill", Reason.MISSING_FIELD, field="skill")
    else:
        if span.name and span.name != skill:
            unknown_fields["name"] = span.name
        span.name = skill


def _read_top_level_caller(span: Span, attributes: dict[str, Any]) -> None:
    """Accept `user_id` and the like outside `caller`, where senders often put them."""
    for name in ("user_id", "session_id", "channel"):
        if not getattr(span, name) and (value := attributes.get(name)) is not None:
            with suppress(InvalidInput):  # it stays an attribute
                setattr(span, name, values.identifier(value))
