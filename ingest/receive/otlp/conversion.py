"""Converting OpenTelemetry spans to SkillOps spans: the steps before and after the format's own mapping."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import islice
from typing import Any

from ingest.common import json_text, values
from ingest.common.errors import InvalidInput
from ingest.receive import formats, limits
from ingest.receive.fields import OBJECT_FIELDS, FieldSetter
from ingest.receive.formats import identity, results
from ingest.receive.formats.builder import SpanBuilder
from ingest.receive.otel import ERROR, KINDS, UNSET, OtelSpan, SpanGroup, invalid_ids
from skillops.core.times import now_us
from skillops.operations.models import Reason
from skillops.telemetry.spans import Span

Rejections = Counter[tuple[Reason, str]]  # of spans, by `InvalidInput.reason` and `example`

_ZERO_TRACE_ID, _ZERO_SPAN_ID = "0" * 32, "0" * 16
# What LangGraph, pydantic-ai and Strands raise to wait for a person.
_INTERRUPT = re.compile(
    r"(?:[\w.]*\.)?((?:Graph|Node)?Interrupt(?:Exception)?|ApprovalRequired|CallDeferred)\b"
)
_TRACEBACK = "Traceback (most recent call last)"
# For a cancelled request: the attribute, its value, and the error code to store.
_CANCELLED_STATUSES = (
    ("rpc.grpc.status_code", "1", "CANCELLED"),
    ("rpc.response.status_code", "CANCELLED", "CANCELLED"),
    ("http.response.status_code", "499", "499"),
    ("http.status_code", "499", "499"),
)
PREFIX = "skillops."  # of the attributes that set an event's fields directly
MAX_MESSAGES = 5  # in the response to one export
# Each step runs over this many spans before the next step starts. Short loops suit the CPU's caches, which
# saves about 5% of all the CPU time of ingest.
CHUNK_SPANS = 64


@dataclass
class ConversionResult:
    spans: list[Span] = field(default_factory=list)
    rejections: Rejections = field(default_factory=Counter)
    messages: list[str] = field(default_factory=list)  # for the sender: the first rejections and warnings

    def reject(self, otel: OtelSpan, error: InvalidInput) -> None:
        self.rejections[error.reason, error.example] += 1
        # A message such as "is nested too deep" needs a subject.
        lacks_subject = error.reason == Reason.TOO_DEEP and not (error.field or otel.error)
        self.add_message(otel, f"a value {error}" if lacks_subject else error.full_message)

    def add_message(self, otel: OtelSpan, message: str) -> None:
        if len(self.messages) < MAX_MESSAGES:
            names = [otel.span_id[:32], f"({otel.name[:60]})" if otel.name else ""]
            span = " ".join(filter(None, names))
            self.messages.append(f"span {span}: {message}" if span else message)


def convert(groups: Iterable[SpanGroup], zone: tzinfo, expired_before_us: int = 0) -> ConversionResult:
    result, budget = ConversionResult(), limits.ExportBudget()
    fields, now = FieldSetter(zone, expired_before_us), now_us()
    for group in groups:
        size, count = len(json_text.dumps(group.resource)), group.span_count
        # An empty group counts as one span, since it takes work too.
        budget.spend(spans=count or 1, values=len(group.resource), characters=size)
        resource = fields.encoder.mapping(group.resource)
        defaults = {key: value for key, value in group.resource.items() if key.startswith(PREFIX)}
        # Each span stores the truncated resource, but reads its `skillops.*` defaults in full.
        budget.spend(values=count * len(defaults), characters=count * (size if defaults else len(resource)))
        environment, service = _environment(group.resource), identity.service_name(group.resource)
        remaining = iter(group.spans)
        while chunk := list(islice(remaining, CHUNK_SPANS)):
            spans_or_errors = [_apply_formats(otel, service, fields, now) for otel in chunk]
            for otel, span in zip(chunk, spans_or_errors, strict=True):
                if isinstance(span, InvalidInput):
                    result.reject(otel, span)
                    continue
                try:
                    _store_other_fields(otel, span, fields, defaults, result)
                except InvalidInput as error:
                    result.reject(otel, error)
                else:
                    span.resource, span.environment = resource, span.environment or environment
                    result.spans.append(span)
    return result


def _environment(resource: dict[str, Any]) -> str:
    keys = ("deployment.environment.name", "deployment.environment", "langfuse.environment")
    return next((str(resource[key])[: values.MAX_SHORT_TEXT] for key in keys if resource.get(key)), "")


def _apply_formats(otel: OtelSpan, service: str, fields: FieldSetter, now: int) -> Span | InvalidInput:
    """Return the span as the formats read it, or the error that it is rejected with."""
    if otel.error:
        return otel.error
    trace_id, span_id = otel.trace_id, otel.span_id
    if len(trace_id) != 32 or len(span_id) != 16 or trace_id == _ZERO_TRACE_ID or span_id == _ZERO_SPAN_ID:
        return invalid_ids()
    span = Span(trace_id, span_id, otel.start_ns // 1000)
    span.kind, span.source, span.service = "other", "otel", service  # faster than keyword arguments
    if otel.parent_span_id.strip("0"):
        span.parent_span_id = otel.parent_span_id[:128]
    if 0 <= (duration_ms := (otel.end_ns - otel.start_ns) / 1e6) <= values.MAX_DURATION_MS:
        span.duration_ms = duration_ms
    builder = SpanBuilder(otel, span, fields.encoder)
    try:
        values.check_start_time(span.start_us, now, fields.expired_before_us)
        formats.apply(builder)
    except InvalidInput as error:
        return error
    span.name = span.name or otel.name[: values.MAX_SHORT_TEXT] or "unnamed"
    if (
        otel.status_code == ERROR
        or span.status == "failed"
        or otel.attributes.get("error.type")
        or (otel.events and span.kind == "skill" and _ended_by_exception(otel, span))
    ):
        _read_failure(builder)
    if verdict := builder.verdict:
        if span.status == "failed" and not verdict.failed and isinstance(verdict.result, dict):
            verdict = results.judge(verdict.result, failed=True)
        results.apply(verdict, span, fields.encoder, sets_status=span.status == "success")
    return span


def _store_other_fields(
    otel: OtelSpan, span: Span, fields: FieldSetter, defaults: dict[str, Any], result: ConversionResult
) -> None:
    """Apply the `skillops.*` attributes, and keep whatever no field holds in the span's attributes."""
    attributes = otel.attributes
    if defaults or PREFIX in " ".join(attributes):
        for warning in _read_skillops_attributes(span, defaults, attributes, fields):
            result.add_message(otel, f"stored without {warning}")
    if span.name != otel.name:
        attributes["otel.name"] = otel.name
    if otel.kind in KINDS:
        attributes["otel.kind"] = KINDS[otel.kind]
    if otel.events:
        attributes["otel.events"] = otel.events
    if otel.links:
        attributes["otel.links"] = otel.links
    if otel.trace_state:
        attributes["otel.trace_state"] = otel.trace_state
    if otel.status_message and otel.status_message != span.error_message:
        attributes["otel.status_message"] = otel.status_message
    span.attributes = fields.encoder.mapping(attributes)


def _ended_by_exception(otel: OtelSpan, span: Span) -> bool:
    """Whether an exception ended a tool that has no error status. A tool with a result has caught it."""
    if not (exception := otel.event("exception")):
        return False
    return (otel.status_code == UNSET and not span.result) or _is_interrupt(*_message_and_type(exception))


def _message_and_type(exception: dict[str, Any]) -> tuple[str, str]:
    return str(exception.get("exception.message") or ""), str(exception.get("exception.type") or "")


def _is_interrupt(message: str, *types: str) -> bool:
    match = _INTERRUPT.match(message)
    return any(map(_INTERRUPT.match, types)) or bool(match and message[match.end() : match.end() + 1] in "(:")


def _read_failure(builder: SpanBuilder) -> None:
    otel, span = builder.otel, builder.span
    message, exception_type = _message_and_type(otel.event("exception"))
    error_type = str(otel.attributes.get("error.type") or "")
    before, _, traceback = (message or otel.status_message or span.error_message).partition(_TRACEBACK)
    message = before.strip() or traceback.strip().rpartition("\n")[2]
    if _is_interrupt(message, exception_type, error_type):
        span.status, span.error_message = "paused", ""
        return
    span.status = "failed"
    is_generic = error_type in ("", "tool_error", "_OTHER")  # values that say nothing about the error
    code = span.error_code or (exception_type if is_generic else "") or error_type or _cancelled_status(otel)
    span.error_code = code[: values.MAX_SHORT_TEXT]
    span.error_message = builder.encoder.text(message)


def _cancelled_status(otel: OtelSpan) -> str:
    """Return an error code if the gRPC or HTTP status says that the caller cancelled, else ""."""
    codes = (code for key, value, code in _CANCELLED_STATUSES if str(otel.attributes.get(key)) == value)
    return next(codes, "")


def _read_skillops_attributes(
    span: Span, defaults: dict[str, Any], attributes: dict[str, Any], fields: FieldSetter
) -> Iterator[str]:
    """Set fields from `skillops.FIELD` attributes. Keep an invalid attribute, and yield a warning for it."""
    explicit = defaults | {key: value for key, value in attributes.items() if key.startswith(PREFIX)}
    # `skill` goes last, since what it means depends on the kind.
    for key, value in sorted(explicit.items(), key=lambda item: item[0] == f"{PREFIX}skill"):
        name = key.removeprefix(PREFIX)
        if name in ("trace_id", "span_id", "start_time"):
            continue
        name = next((path for path in (f"caller.{name}", f"usage.{name}") if path in fields.by_field), name)
        parsed = json_text.parse_if_structured(value) if name in (*OBJECT_FIELDS, "result") else value
        unknown_fields: dict[str, Any] = {}
        try:
            if name == "skill":
                _set_skill(span, values.short_text(value).strip(), has_kind=f"{PREFIX}kind" in explicit)
            else:
                fields.set(span, name, parsed if name in OBJECT_FIELDS else value, unknown_fields)
            if name == "result" and f"{PREFIX}status" not in explicit:
                verdict = results.judge(parsed, failed=span.status == "failed")
                results.apply(verdict, span, fields.encoder, sets_status=span.status == "success")
        except InvalidInput as error:
            yield f"{key}, which {error}"
        else:
            if not unknown_fields:
                attributes.pop(key, None)


def _set_skill(span: Span, skill: str, *, has_kind: bool) -> None:
    """Set the skill that the span ran or, on a model call or routing decision, the skill that it chose."""
    if span.kind == "llm" or (has_kind and span.kind != "skill"):
        span.next_skill = skill or span.next_skill
    elif skill:
        span.kind, span.name = "skill", skill
        span.role = span.role if span.role.startswith("mcp") else ""  # the sender's word beats any inference
