"""Joining what a coding agent reports about one call, in several log records and spans.

`receive.formats.coding_agents` has read each alone. Stored spans never change, so this works on copies.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from itertools import chain
from operator import attrgetter

from ingest.common import json_text
from ingest.receive.formats.coding_agents import HIDDEN_MCP_TOOL, MARKER, SKILL_TOOLS, SOURCE_BY_PREFIX
from skillops.telemetry.spans import BUILT_IN_SERVER, Span, SpanTree

SOURCES = frozenset(SOURCE_BY_PREFIX.values())
# An activation is logged while its tool runs, or up to this long before or after.
ACTIVATION_SLACK_US = 50_000
REPORT_SLACK_US = 1_000_000  # how far a log record may lie from the span of the same work
MAX_TRIED = 8  # on each side of a span whose match is sought, so that assembly takes linear time

_JOINED = "joined"  # the role of a span and a log record that report the same work in two traces
_HIDDEN_NAMES = (*SKILL_TOOLS, HIDDEN_MCP_TOOL, "custom_skill")
_ERROR_FIELDS = ("error_class", "error_code", "error_message")
_source, _start_us = attrgetter("source"), attrgetter("start_us")


def reconcile_all(traces: Sequence[Sequence[Span]]) -> list[Sequence[Span]]:
    """Reconcile each trace, and then those of one session with each other.

    Log records without a trace id form a trace apart from the agent's spans. The logs count, since they hold
    more, and `counterpart_keys` has the two traces assembled together.
    """
    results = [reconcile(copies) for copies in traces]
    sessions: dict[str, dict[str, list[Sequence[Span]]]] = defaultdict(lambda: defaultdict(list))
    for copies, spans in zip(traces, results, strict=True):
        if signal := signal_of(copies):
            sessions[_session_id(copies)][signal].append(spans)
    for by_signal in sessions.values():
        _join_to_logs(by_signal["spans"], by_signal["logs"])
    return results


def signal_of(copies: Sequence[Span]) -> str:
    """Return "logs" or "spans" if a coding agent's trace has only those, so another may hold the rest."""
    if SOURCES.isdisjoint(map(_source, copies)) or any(span.role == MARKER for span in copies):
        return ""
    signals = {"logs" if span.role in ("logged", "activation") else "spans" for span in _counting(copies)}
    return signals.pop() if len(signals) == 1 and _session_id(copies) else ""


def counterpart_keys(spans: Iterable[Span]) -> list[tuple[str, str, str, int, int]]:
    """Return each trace's id, with the session, signal, start and end of one that may report its work too."""
    traces = defaultdict(list)
    for span in spans:
        if span.source in SOURCES:
            traces[span.trace_id].append(span)
    return [
        (
            trace_id,
            _session_id(copies),
            other_signal,
            min(map(_start_us, copies)) - REPORT_SLACK_US,
            max(span.end_us for span in copies) + REPORT_SLACK_US,
        )
        for trace_id, copies in traces.items()
        if (other_signal := {"logs": "spans", "spans": "logs"}.get(signal_of(copies)))
    ]


def joined_count(spans: Sequence[Span]) -> int:
    """Return how many of a reconciled trace's spans another trace reports too."""
    return 0 if SOURCES.isdisjoint(map(_source, spans)) else sum(span.role == _JOINED for span in spans)


def is_repeat(spans: Sequence[Span]) -> bool:
    """Whether all that a reconciled trace reports is counted in the trace of the agent's logs."""
    if SOURCES.isdisjoint(map(_source, spans)):
        return False
    return any(span.role in (MARKER, _JOINED) for span in spans) and not _counting(spans)


def _counting(spans: Iterable[Span]) -> list[Span]:
    return [span for span in spans if span.kind in ("agent", "llm", "skill")]


def _session_id(spans: Sequence[Span]) -> str:
    return min((span.session_id for span in spans if span.session_id), default="")


def _join_to_logs(traced: list[Sequence[Span]], logged: list[Sequence[Span]]) -> None:
    """Stop counting each span that has a log record, and give the record what only the span has."""
    records: dict[tuple[str, str], list[Span]] = defaultdict(list)  # by kind, with and without the id
    for record in sorted(_counting(chain.from_iterable(logged)), key=_start_us):
        for call_id in {"", record.call_id}:
            records[record.kind, call_id].append(record)
    for spans in traced:
        for span in _counting(spans):
            alike = records.get((span.kind, span.call_id)) or records[span.kind, ""]
            if fitting := [r for r in _nearby(alike, span) if r.role != _JOINED and _is_same(span, r)]:
                record = min(fitting, key=lambda record: abs(record.start_us - span.start_us))
                for name in ("params", "result", "context"):
                    setattr(record, name, getattr(record, name) or getattr(span, name))
                if record.name in _HIDDEN_NAMES and span.name not in _HIDDEN_NAMES:
                    record.name, record.server = span.name, span.server
                _stop_counting(span)
                span.role = record.role = _JOINED
        # A prompt that is left without its calls would pass for one that was answered without a skill.
        if joined_count(spans) and all(span.kind == "agent" for span in _counting(spans)):
            for span in _counting(spans):
                _stop_counting(span)


def _is_same(span: Span, record: Span) -> bool:
    if span.call_id and record.call_id:
        return span.call_id == record.call_id
    if span.source != record.source or _distance_us(span, record) > REPORT_SLACK_US:
        return False
    if span.kind == "llm":
        return span.output_tokens in (None, record.output_tokens)
    if span.kind == "agent":
        return abs(span.start_us - record.start_us) <= REPORT_SLACK_US
    if span.name in SKILL_TOOLS:
        return bool(record.trigger)
    # Gemini CLI's span does not name the server, so its prefix is still on the tool's name.
    return span.name == record.name or (
        span.name.startswith("mcp_") and span.name.endswith(f"_{record.name}")
    )


def _nearby(in_start_order: list[Span], span: Span) -> list[Span]:
    index = bisect_right(in_start_order, span.start_us, key=_start_us)
    return in_start_order[max(0, index - MAX_TRIED) : index + MAX_TRIED]


def reconcile(copies: Sequence[Span]) -> Sequence[Span]:
    """Return the trace's spans, of which only one counts for each call and model call."""
    if SOURCES.isdisjoint(map(_source, copies)):
        return copies
    tree = SpanTree(map(copy, copies))
    spans = [span for span in tree.in_start_order if span.source in SOURCES]
    if any(span.role == MARKER for span in spans):
        for span in spans:
            if span.role == "":
                _stop_counting(span)
    _join_activations(spans)
    _merge_repeats(spans)
    _complete_from_relatives(tree)
    _link_prompts(spans)
    _link_model_calls(spans)
    return tree.in_start_order


def _stop_counting(span: Span) -> None:
    span.kind, span.context, span.requested, span.next_action, span.next_text = "other", "", "", "", ""
    span.input_tokens = span.output_tokens = span.cost_usd = None


def _merge_repeats(spans: list[Span]) -> None:
    """Merge the reports of each call, and of each model call, into one."""
    reports: dict[Hashable, list[Span]] = defaultdict(list)
    for span in spans:
        if span.kind == "skill" and span.call_id:
            reports[span.session_id, span.call_id].append(span)
        elif span.kind == "llm":
            reports[span.call_id or (span.input_tokens, span.output_tokens, span.status)].append(span)
    for same in reports.values():
        traced, logged = [s for s in same if s.role != "logged"], [s for s in same if s.role == "logged"]
        results = [span for span in logged if span.duration_ms is not None]
        denials = [span for span in logged if span.duration_ms is None and span.kind == "skill"]
        # Pair them in order, since some models reuse ids, and model calls may have the same counts.
        for result, denial in zip(results, denials, strict=False):
            _merge(result, denial)
        for kept, repeat in zip(traced, (span for span in logged if span.kind != "other"), strict=False):
            _merge(kept, repeat)


def _merge(kept: Span, logged: Span) -> None:
    """Complete a span from a log record, which has more content and leaves out any wait for the user."""
    if logged.name not in _HIDDEN_NAMES and kept.kind == "skill" and (not kept.trigger or logged.trigger):
        kept.name, kept.server, kept.trigger = logged.name, logged.server, logged.trigger
    for name in (
        "duration_ms",
        "params",
        "result",
        "model",
        "cost_usd",
        "response_id",
        "user_id",
        "session_id",
    ):
        if getattr(logged, name) and (kept.role != "logged" or not getattr(kept, name)):
            setattr(kept, name, getattr(logged, name))
    _take_failure(kept, logged)
    _stop_counting(logged)


def _take_failure(call: Span, source: Span) -> None:
    if source.status != "success":
        call.status = source.status
        for name in _ERROR_FIELDS:
            setattr(call, name, getattr(source, name) or getattr(call, name))


def _join_activations(spans: list[Span]) -> None:
    """Where a tool has activated a skill, count its call as the skill's, in place of the activation."""
    # Claude Code has a tool for it, and Codex reads the file with its shell.
    tools = [
        span
        for span in spans
        if span.kind == "skill" and span.role != "activation" and span.status == "success"
        if span.trigger or (span.source == "codex" and "SKILL.md" in span.params)
    ]
    taken = set()
    for activation in (span for span in spans if span.role == "activation"):
        nearby = _nearby(tools, activation)
        if fitting := [
            (tool.name != activation.name, distance, position)
            for position, tool in enumerate(nearby)
            if (tool.call_id or tool.span_id) not in taken
            if (distance := _distance_us(tool, activation)) <= ACTIVATION_SLACK_US
            or (activation.trigger == "model" and tool.name in (activation.name, *SKILL_TOOLS))
        ]:
            chosen = nearby[min(fitting)[2]]
            taken.add(key := chosen.call_id or chosen.span_id)
            _stop_counting(activation)
            for tool in nearby:  # its log record and its span
                if key in (tool.call_id, tool.span_id):
                    is_named = tool.server != BUILT_IN_SERVER and activation.name in _HIDDEN_NAMES
                    tool.name = tool.name if is_named else activation.name
                    tool.server, tool.trigger = "", activation.trigger
                    _take_failure(tool, activation)


def _distance_us(one: Span, other: Span) -> int:
    return max(0, one.start_us - other.end_us, other.start_us - one.end_us)


def _complete_from_relatives(tree: SpanTree) -> None:
    for span in tree.top_down:
        if (parent := tree.parents.get(span.span_id)) is None:
            continue
        # Claude Code's span of a call never fails, and includes the wait for permission.
        if span.role == "execution" and parent.kind == "skill":
            parent.duration_ms = None if span.error_code == "denied" else span.duration_ms
            _take_failure(parent, span)
        elif span.source == "codex" and span.kind != "skill":  # it names the model only on the turn's span
            span.model = span.model or parent.model


def _link_prompts(spans: list[Span]) -> None:
    """Give each call the prompt before it. A trace has several if its records name only their session."""
    prompts = [span for span in spans if span.kind == "agent"]
    has_model_call = False
    for span in spans if prompts else ():
        has_model_call = has_model_call or span.kind == "llm"
        if span.kind in ("skill", "llm"):
            index = bisect_right(prompts, span.start_us, key=_start_us)
            span.context = span.context or prompts[max(0, index - 1)].context
            # Gemini CLI runs a slash command's activation first, and only then logs the prompt.
            is_first = not has_model_call and span.end_us <= prompts[0].start_us
            if span.source == "gemini-cli" and span.trigger and is_first:
                span.trigger = "user"


def _link_model_calls(spans: list[Span]) -> None:
    """Give each of Claude Code's model calls its reply and its calls, which may start before it ends."""
    by_id = {span.call_id: span for span in spans if span.kind == "llm" and span.call_id}
    latest: dict[str, Span] = {}  # by parent, since sub-agents run in parallel
    requested: dict[str, list[tuple[str, str]]] = defaultdict(list)  # by the model call's span id
    for span in spans:
        if span.kind == "llm" and span.source == "claude-code":
            latest[span.parent_span_id] = span
        elif model_call := by_id.get(span.response_id) or latest.get(span.parent_span_id):
            if span.role == "reply":
                model_call.next_text, span.next_text = span.next_text, ""
            elif span.kind == "skill" and span.call_id:
                requested[model_call.span_id].append((span.call_id, span.name))
    for span in spans:
        if span.span_id in requested:
            span.requested, span.next_action = json_text.dumps(requested[span.span_id]), "call_skill"
