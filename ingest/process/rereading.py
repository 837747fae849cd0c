"""Reading stored spans again with today's formats, as far as their stored attributes allow."""

from collections.abc import Sequence

import msgspec

from ingest.common import json_text, notes
from ingest.common.errors import InvalidInput
from ingest.receive import events, formats
from ingest.receive.formats import identity, results
from ingest.receive.formats.builder import SpanBuilder
from ingest.receive.otel import KINDS, UNSET, OtelEvent, OtelSpan
from skillops.telemetry.spans import Span

_KIND_BY_NAME = {name: number for number, name in KINDS.items()}


def newer_copies(copies: Sequence[Span]) -> list[Span]:
    """Return a copy of each span that an older release read. Once stored, the copy replaces the span."""
    if all(span.reader_version >= formats.READER_VERSION for span in copies):
        return []
    first_last = sorted(copies, key=lambda span: -span.stored_ns)
    encoder, newer = json_text.FieldEncoder(), []
    for span in {(span.trace_id, span.span_id): span for span in first_last}.values():
        if span.reader_version < formats.READER_VERSION and (copy := _reread(span, encoder)):
            copy.reader_version, copy.stored_ns = formats.READER_VERSION, span.stored_ns - 1
            newer.append(copy)
    return newer


def _reread(stored: Span, encoder: json_text.FieldEncoder) -> Span | None:
    """Fill the gaps of a span. Its attributes stay as they are, so reading again can lose nothing."""
    span = msgspec.structs.replace(stored)
    attributes = json_text.parse_if_json(notes.detach(stored.attributes)[0]) or {}
    resource = json_text.parse_if_json(stored.resource)
    if not isinstance(attributes, dict):
        return None
    if not isinstance(resource, dict):  # an event: its status may be the sender's own word, and stays
        events.read_provider_usage(span, attributes)
        return span if span != stored else None
    span.service = identity.service_name(resource)
    if span.source == "openinference" and span.kind != "skill":
        span.kind = "other"  # its declared kind is still among the attributes, and may now be overruled
    try:
        builder = SpanBuilder(_otel_span(span, attributes), span, encoder)
        formats.apply(builder)
    except (InvalidInput, msgspec.ValidationError):
        return None
    span.name = span.name or stored.name
    if span.kind == "skill":
        verdict = builder.verdict or results.judge(json_text.parse_if_json(span.result))
        results.apply(verdict, span, encoder, sets_status=span.status == "success")
    return span


def _otel_span(span: Span, attributes: dict) -> OtelSpan:
    name = str(attributes.get("otel.name", span.name))
    kind = _KIND_BY_NAME.get(str(attributes.get("otel.kind")), 0)
    otel_events = msgspec.convert(attributes.get("otel.events", []), list[OtelEvent], strict=False)
    if span.kind == "other" and not span.role:
        span.name = ""  # it was only the span's label, and a tool's name may now take its place
    times = span.start_us * 1000, span.end_us * 1000
    ids = span.trace_id, span.span_id, span.parent_span_id
    return OtelSpan(*ids, name, kind, *times, UNSET, "", attributes, otel_events, [], "")
