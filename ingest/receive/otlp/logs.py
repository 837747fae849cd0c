"""Turning log records into spans: what coding agents report, and the messages of model calls.

A record has no id, so each span's id is a digest of its records. A request that is sent again counts once.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from hashlib import blake2b
from typing import Any

from ingest.common import json_text, values
from ingest.common.errors import InvalidInput
from ingest.receive import limits
from ingest.receive.formats import coding_agents
from ingest.receive.otel import UNSET, LogGroup, OtelEvent, OtelLogRecord, OtelSpan, SpanGroup

_MESSAGE_EVENT = re.compile(
    r"gen_ai\.(?:(?:user|system|assistant|tool)\.message|choice|client\.inference\.operation\.details)"
)
# A trace is one prompt's records, or one session's if they do not name their prompt.
_SESSION_KEYS, _PROMPT_KEYS = ("session.id", "conversation.id"), ("prompt.id", "prompt_id")
_RESOURCE_KEYS: tuple[str, ...] = ("session.id", "enduser.id")  # which a record may leave to its resource


@dataclass
class LogExport:
    """What one export's records have become."""

    groups: list[SpanGroup] = field(default_factory=list)
    discarded: Counter[str] = field(default_factory=Counter)  # records, by event name
    discarded_keys: dict[str, list[str]] = field(default_factory=dict)  # the attributes of one such record


def read(groups: Iterable[LogGroup]) -> LogExport:
    export, budget = LogExport(), limits.ExportBudget()
    messages: dict[tuple[str, str], OtelSpan] = {}  # by the trace and span that they belong to
    seen_ids: Counter[str] = Counter()
    for group in groups:
        budget.spend(spans=group.record_count or 1, values=len(group.resource))
        spans: list[OtelSpan] = []
        prefix = coding_agents.event_prefix(group.resource)
        for record in group.records:
            name = _event_name(record, prefix)
            if record.error:
                spans.append(_span("", "", "", "", 0, {}))
                spans[-1].error = record.error
            elif agent_spans := _agent_spans(name, record, group.resource, seen_ids):
                spans += agent_spans
            # Gemini CLI's messages repeat its own records.
            elif _MESSAGE_EVENT.fullmatch(name) and _has_span(record) and prefix != "gemini_cli":
                if (key := (record.trace_id, record.span_id)) not in messages:
                    attributes = {"otel.log.messages": True}
                    messages[key] = _span(key[0], "", key[1], "messages", _time_ns(record), attributes)
                    spans.append(messages[key])
                messages[key].events.append(_message_event(name, record))
            else:
                export.discarded[name] += 1
                if name not in export.discarded_keys:
                    export.discarded_keys[name] = list(record.attributes)
        if spans:
            export.groups.append(SpanGroup(group.resource, spans, len(spans)))
    for span in messages.values():
        span.span_id = _digest(8, span.parent_span_id, span.events)
    return export


def _event_name(record: OtelLogRecord, prefix: str) -> str:
    # The attribute comes first, because Codex has a source code location in the record's own field.
    name = record.attributes.get("event.name")
    name = name if name and isinstance(name, str) else record.event_name
    # Claude Code leaves its prefix off the name, and has the full name as the body.
    if isinstance(body := record.body, str) and body.startswith("claude_code.") and body.endswith(name):
        return body
    return f"{prefix}.{name}" if prefix and name and "." not in name else name


def _agent_spans(
    name: str, record: OtelLogRecord, resource: dict[str, Any], seen_ids: Counter[str]
) -> list[OtelSpan]:
    """Return the spans for a coding agent's record, or none for any other."""
    is_read = coding_agents.is_read(name, record.attributes)
    needs_marker = name in coding_agents.TRACED_APART and _has_span(record)
    if not (is_read or needs_marker):
        return []
    attributes = {key: resource[key] for key in _RESOURCE_KEYS if key in resource}
    attributes |= record.attributes | {"event.name": name}
    time_ns = _time_ns(record)
    digest = _digest(8, time_ns, attributes)
    seen_ids[digest] += 1  # two parallel calls may be alike to the millisecond
    span_id, spans = _digest(8, digest, seen_ids[digest]), []
    if needs_marker:
        marker = {key: attributes[key] for key in coding_agents.PERSON_KEYS if key in attributes}
        marker["event.name"] = marker_name = f"{name.partition('.')[0]}.{coding_agents.MARKER}"
        spans.append(_span(record.trace_id, span_id, record.span_id, marker_name, time_ns, marker))
    if is_read:
        ids = [next(filter(None, map(attributes.get, keys)), "") for keys in (_SESSION_KEYS, _PROMPT_KEYS)]
        span = _span(_digest(16, ids if any(ids) else span_id), span_id, "", name, time_ns, attributes)
        if name.startswith("claude_code.") and _has_span(record):  # its spans form one trace for each prompt
            span.trace_id, span.parent_span_id = record.trace_id, record.span_id
        with suppress(InvalidInput):  # a record is written when its work ends
            span.start_ns -= round(values.number(attributes.get("duration_ms"), values.MAX_DURATION_MS) * 1e6)
        spans.append(span)
    return spans


def _message_event(name: str, record: OtelLogRecord) -> OtelEvent:
    body = json_text.parse_if_structured(record.body)
    return OtelEvent(name, record.time_ns, record.attributes | (body if isinstance(body, dict) else {}))


def _has_span(record: OtelLogRecord) -> bool:
    ids = record.trace_id, record.span_id
    return tuple(map(len, ids)) == (32, 16) and all(digits.strip("0") for digits in ids)


def _time_ns(record: OtelLogRecord) -> int:
    with suppress(InvalidInput):
        return record.time_ns or values.instant(record.attributes.get("event.timestamp"), UTC) * 1000
    return 0


def _span(
    trace_id: str, span_id: str, parent_id: str, name: str, time_ns: int, attributes: dict[str, Any]
) -> OtelSpan:
    return OtelSpan(
        trace_id, span_id, parent_id, name, 0, time_ns, time_ns, UNSET, "", attributes, [], [], ""
    )


def _digest(size: int, *content: Any) -> str:
    return blake2b(json_text.dumps(content).encode(), digest_size=size).hexdigest()
