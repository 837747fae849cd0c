"""OpenTelemetry spans as SkillOps spans: what all formats share, around each format's own mapping."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import islice
from typing import Any

from ingest.common import json_text, values
from ingest.receive import formats, limits
from ingest.receive.fields import GROUPS, FieldSetter, read_failure_from_result
from ingest.receive.formats.builder import SpanBuilder
from ingest.receive.otel import BAD_IDS, ERROR, KINDS, UNSET, OtelSpan, SpanGroup
from skillops.core.errors import InvalidRequest
from skillops.core.times import now_us
from skillops.telemetry.spans import Span

_NO_TRACE, _NO_SPAN = "0" * 32, "0" * 16
# What LangGraph, pydantic-ai and Strands raise to wait for a person.
_INTERRUPT = re.compile(
    r"(?:[\w.]*\.)?((?:Graph|Node)?Interrupt(?:Exception)?|ApprovalRequired|CallDeferred)\b"
)
_TRACEBACK = "Traceback (most recent call last)"
# An attribute, its value on a cancelled request, and the error code that says so.
_CANCELLED_STATUSES = (
    ("rpc.grpc.status_code", "1", "CANCELLED"),
    ("rpc.response.status_code", "CANCELLED", "CANCELLED"),
    ("http.response.status_code", "499", "499"),
    ("http.status_code", "499", "499"),
)
PREFIX = "skillops."
MAX_REASONS = 5
# Spans take each step together: the processor runs one short loop much faster than the whole path in turn.
AT_ONCE = 64


@dataclass
class ConversionResult:
    spans: list[Span] = field(default_factory=list)
    rejected: int = 0
    reasons: list[str] = field(default_factory=list)  # of rejections, and warnings
    faults: Counter[str] = field(default_factory=Counter)  # every rejection, by its message

    def reject(self, otel: OtelSpan, reason: str) -> None:
        self.rejected += 1
        self.faults[reason] += 1
        self.note(otel, reason)

    def note(self, otel: OtelSpan, reason: str) -> None:
        if len(self.reasons) < MAX_REASONS:
            names = [otel.span_id[:32], f"({otel.name[:60]})" if otel.name else ""]
            span = " ".join(filter(None, names))
            self.reasons.append(f"span {span}: {reason}" if span else reason)


def convert(groups: Iterable[SpanGroup], zone: tzinfo, expired_before_us: int = 0) -> ConversionResult:
    converted, fields, now, budget = (
        ConversionResult(),
        FieldSetter(zone, expired_before_us),
        now_us(),
        limits.ExportBudget(),
    )
    for group in groups:
        size, count = len(json_text.dumps(group.resource)), group.span_count
        # A group without spans is work too.
        budget.spend(spans=count or 1, values=len(group.resource), characters=size)
        resource = fields.clean.mapping(group.resource)
        defaults = {key: value for key, value in group.resource.items() if key.startswith(PREFIX)}
        # Each span keeps the resource as it was cut, but reads its defaults whole.
        budget.spend(values=count * len(defaults), characters=count * (size if defaults else len(resource)))
        environment = _environment(group.resource)
        remaining = iter(group.spans)
        while some := list(islice(remaining, AT_ONCE)):
            mapped = [_mapped(otel, fields, now) for otel in some]
            for otel, span in zip(some, mapped, strict=True):
                if isinstance(span, str):
                    converted.reject(otel, span)
                    continue
                try:
                    _keep_the_rest(otel, span, fields, defaults, converted)
                except InvalidRequest as error:
                    converted.reject(otel, _reason(error))
                else:
                    span.resource, span.environment = resource, span.environment or environment
                    converted.spans.append(span)
    return converted


def _reason(error: InvalidRequest) -> str:
    return f"{error.field or 'a value'} {error}"


def _environment(resource: dict[str, Any]) -> str:
    keys = ("deployment.environment.name", "deployment.environment", "langfuse.environment")
    return next((str(resource[key])[: values.MAX_LABEL] for key in keys if resource.get(key)), "")


def _mapped(otel: OtelSpan, fields: FieldSetter, now: int) -> Span | str:
    """What the formats make of a span, or why it is rejected."""
    if otel.fault:
        return otel.fault
    trace_id, span_id = otel.trace_id, otel.span_id
    if len(trace_id) != 32 or len(span_id) != 16 or trace_id == _NO_TRACE or span_id == _NO_SPAN:
        return BAD_IDS
    span = Span(trace_id, span_id, otel.start_ns // 1000)
    span.kind, span.source = "other", "otel"
    if otel.parent_span_id.strip("0"):
        span.parent_span_id = otel.parent_span_id[:128]
    if 0 <= (duration_ms := (otel.end_ns - otel.start_ns) / 1e6) <= values.MAX_DURATION_MS:
        span.duration_ms = duration_ms
    draft = SpanBuilder(otel, span, fields.clean)
    try:
        values.check_start_time(span.start_us, now, fields.expired_before_us)
        formats.apply(draft)
    except InvalidRequest as error:
        return _reason(error)
    span.name = span.name or otel.name[: values.MAX_LABEL] or "unnamed"
    if (
        otel.status_code == ERROR
        or span.status == "failed"
        or otel.attributes.get("error.type")
        or (otel.events and span.kind == "skill" and _ended_by_exception(otel, span))
    ):
        _read_failure(draft)
    if span.kind == "skill":
        read_failure_from_result(span, draft.result, fields.clean, decides_status=span.status == "success")
    return span


def _keep_the_rest(
    otel: OtelSpan, span: Span, fields: FieldSetter, defaults: dict[str, Any], converted: ConversionResult
) -> None:
    attributes = otel.attributes
    if defaults or PREFIX in " ".join(attributes):
        for warning in _read_own_fields(span, defaults, attributes, fields):
            converted.note(otel, f"stored without {warning}")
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
    span.attributes = fields.clean.mapping(attributes)


def _ended_by_exception(otel: OtelSpan, span: Span) -> bool:
    """Whether a tool that has no error status raised. One that went on to a result caught its exception."""
    exception = otel.event("exception")
    if not exception:
        return False
    return (otel.status_code == UNSET and not span.result) or _is_interrupt(
        str(exception.get("exception.message") or ""), str(exception.get("exception.type") or "")
    )


def _is_interrupt(message: str, *types: str) -> bool:
    found = _INTERRUPT.match(message)
    return any(map(_INTERRUPT.match, types)) or bool(found and message[found.end() : found.end() + 1] in "(:")


def _read_failure(draft: SpanBuilder) -> None:
    otel, span = draft.otel, draft.span
    exception = otel.event("exception")
    error_type = str(exception.get("exception.type") or "")
    named_type = str(otel.attributes.get("error.type") or "")
    message = str(exception.get("exception.message") or "") or otel.status_message or span.error_message
    before, _, traceback = message.partition(_TRACEBACK)
    message = before.strip() or traceback.strip().rpartition("\n")[2]
    if _is_interrupt(message, error_type, named_type):
        span.status, span.error_message = "paused", ""
        return
    span.status = "failed"
    vague = named_type in ("", "tool_error", "_OTHER")
    span.error_code = (span.error_code or (error_type if vague else "") or named_type)[: values.MAX_LABEL]
    span.error_code = span.error_code or _cancelled_status(otel)
    span.error_message = draft.clean.text(message)


def _cancelled_status(otel: OtelSpan) -> str:
    """The gRPC or HTTP status of a request that its caller gave up, or ""."""
    return next(
        (code for key, value, code in _CANCELLED_STATUSES if str(otel.attributes.get(key)) == value), ""
    )


def _read_own_fields(
    span: Span, defaults: dict[str, Any], attributes: dict[str, Any], fields: FieldSetter
) -> list[str]:
    """Apply `skillops.FIELD` attributes. One that is unusable stays an attribute, and is reported."""
    warnings = []
    given = defaults | {key: value for key, value in attributes.items() if key.startswith(PREFIX)}
    # `skill` goes last, since what it means depends on the kind.
    for key, value in sorted(given.items(), key=lambda item: item[0] == f"{PREFIX}skill"):
        name = key.removeprefix(PREFIX)
        name = next(
            (f"{group}.{name}" for group in ("caller", "usage") if f"{group}.{name}" in fields.table), name
        )
        unknown: dict[str, Any] = {}
        try:
            if name == "skill":
                _name_skill(span, values.label(value).strip(), kind_given=f"{PREFIX}kind" in given)
            elif name not in ("trace_id", "span_id", "start_time"):
                fields.set(
                    span, name, json_text.parse_if_structured(value) if name in GROUPS else value, unknown
                )
                if unknown:
                    continue
                if name == "result" and f"{PREFIX}status" not in given:
                    decides = span.status == "success"
                    read_failure_from_result(
                        span, json_text.parse_if_structured(value), fields.clean, decides_status=decides
                    )
            else:
                continue
            attributes.pop(key, None)
        except InvalidRequest as error:
            warnings.append(f"{key}, which {error}")
    return warnings


def _name_skill(span: Span, skill: str, *, kind_given: bool) -> None:
    """As in an event: the skill that a span ran or, on a model call or routing decision, the one it chose."""
    if span.kind == "llm" or (kind_given and span.kind != "skill"):
        span.next_skill = skill or span.next_skill
    elif skill:
        span.kind, span.name = "skill", skill
