"""The contract's events as spans."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from itertools import islice
from typing import Any

import msgspec
from django.conf import settings

from ingest.common import json_text, values
from ingest.receive import limits
from ingest.receive.fields import FieldSetter, read_failure_from_result
from skillops.core.errors import InvalidRequest, TooLarge
from skillops.core.times import now_us
from skillops.telemetry.spans import Span

REQUIRED = ("trace_id", "span_id", "start_time")
# A body of millions of bad lines is not events; answering for each would take minutes.
MAX_REJECTIONS = 10_000

_FILLED_LINE = re.compile(rb"(?>\s*\n)?+(?:\s*+\Z|([^\n]+))")


class Rejection(msgspec.Struct):
    index: int
    field: str
    message: str


def read(body: bytes, zone: tzinfo, expired_before_us: int = 0) -> tuple[list[Span], list[Rejection]]:
    fields, now, most = FieldSetter(zone, expired_before_us), now_us(), settings.MAX_REQUEST_SPANS
    spans, rejections = [], []
    for index, event in enumerate(_events(body)):
        if index >= most:
            raise limits.too_many_spans()
        try:
            spans.append(_span(event, fields, now))
        except InvalidRequest as error:
            rejections.append(Rejection(index, error.field, f"{error.field} {error}".strip()))
            if len(rejections) > MAX_REJECTIONS:
                raise InvalidRequest(
                    f"more than {MAX_REJECTIONS} events are unusable, so none was stored; "
                    f"the first: {rejections[0].message}"
                ) from None
    return spans, rejections


def _events(body: bytes) -> Iterator[Any]:
    """Each event, or in JSON Lines the Refused that stands for a bad line."""
    if not body or body.isspace():
        raise InvalidRequest("the body is empty")
    try:
        document = json_text.loads(json_text.decode_utf8(body))
    except TooLarge:
        raise
    except InvalidRequest as error:
        head = list(islice(_lines(body), 2))
        # A first line that opens a bracket and leaves it open starts a pretty-printed document.
        if len(head) == 1 or head[0].rstrip().endswith((b"[", b"{", b",")):
            where = f" of line {error.line}" if isinstance(error, json_text.NotJSON) else ""
            raise InvalidRequest(f"the body is {error}{where}") from None
    else:
        yield from _unwrapped(document)
        return
    if next(islice(_lines(body), settings.MAX_REQUEST_SPANS, None), None):
        raise limits.too_many_spans()
    for line in _lines(body):
        try:
            yield from _unwrapped(json_text.loads(json_text.decode_utf8(line)))
        except TooLarge:
            raise
        except InvalidRequest as bad_line:
            yield InvalidRequest(f"the line is {bad_line}")


def _lines(body: bytes) -> Iterator[bytes]:
    """Those that are not blank, of which there may be millions."""
    return (found[1] for found in _FILLED_LINE.finditer(body) if found[1])


def _unwrapped(document: Any) -> list[Any]:
    if isinstance(document, dict) and "trace_id" not in document and isinstance(document.get("events"), list):
        document = document["events"]
    if isinstance(document, list) and len(document) > settings.MAX_REQUEST_SPANS:
        raise limits.too_many_spans()
    return document if isinstance(document, list) else [document]


def _span(event: Any, fields: FieldSetter, now: int) -> Span:
    if isinstance(event, InvalidRequest):
        raise event
    if not isinstance(event, dict):
        raise InvalidRequest("an event must be a JSON object")
    for name in REQUIRED:
        if event.get(name) in (None, ""):
            raise InvalidRequest("is required", field=name)
    span = Span("", "", 0, source="event")
    attributes: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for name, value in event.items():
        if isinstance(value, dict | list) and json_text.too_deep(value):
            raise InvalidRequest(f"is nested more than {fields.clean.max_nesting} deep", field=name[:100])
        if name == "attributes" and isinstance(value, dict):
            attributes |= value
        elif name != "skill" and not (name == "attributes" and value is None):
            fields.set(span, name, value, others)
    values.check_start_time(span.start_us, now, fields.expired_before_us)
    _name(span, event.get("skill"), others)
    for name, value in others.items():
        attributes[f"event.{name}" if name in attributes else name] = value
    result = json_text.parse_if_structured(event.get("result"))
    read_failure_from_result(span, result, fields.clean, decides_status=not event.get("status"))
    _caller_shorthand(span, attributes)
    span.attributes = fields.clean.mapping(attributes)
    return span


def _name(span: Span, skill: Any, attributes: dict[str, Any]) -> None:
    try:
        skill = "" if skill is None else values.label(skill).strip()
    except InvalidRequest as error:
        raise InvalidRequest(error, field="skill") from None
    if span.kind != "skill":
        # On a routing decision or a model call, `skill` is the one it chose.
        span.next_skill = span.next_skill or skill
    elif not skill:
        raise InvalidRequest("is required when kind is skill", field="skill")
    else:
        if span.name and span.name != skill:
            attributes["name"] = span.name
        span.name = skill


def _caller_shorthand(span: Span, attributes: dict[str, Any]) -> None:
    """People write `user_id` beside `caller` as often as inside it."""
    for name in ("user_id", "session_id", "channel"):
        if not getattr(span, name) and (value := attributes.get(name)) is not None:
            with suppress(InvalidRequest):  # it stays an attribute
                setattr(span, name, values.identifier(value))
