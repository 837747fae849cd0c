"""Joining what an SDK adapter recorded of a call with the span that the agent's framework made of it.

The framework's span stays the call, since the spans of MCP servers and sub-agents are below it. The adapter
knows better which version ran for whom, and what was control flow or a refusal.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from ingest.process.trace.tree import CLOCK_SLACK_US
from skillops.telemetry.spans import Span, SpanTree

REFUSAL_PREFIX = "not released: "
MAX_SPANS_TRIED = 32  # for one call, so that assembly takes linear time

_STATED_FIELDS = ("call_id", "version", "user_id", "environment", "external_ms")
_GAP_FIELDS = ("params", "result", "session_id", "channel", "server", "trigger", "context")
_OUTCOME_FIELDS = ("status", "error_code", "error_message", "error_class", "retryable")


def join(tree: SpanTree) -> Iterator[Span]:
    events = [
        s for s in tree.in_start_order if s.call_id and s.source == "event" and '"adapter":' in s.attributes
    ]
    if not events:
        return
    tool_spans, new_parents, changed = _ToolSpans(tree), {}, {}
    for event in events:
        twin = tool_spans.take(event)
        if event.kind != "skill":  # a refusal. The role keeps the model's request from getting a stand-in
            for span in filter(None, (event, twin)):
                changed[span.span_id] = replace(span, kind="other", role="not_a_call")
        elif twin:
            changed[twin.span_id], new_parents[event.span_id] = _merged(twin, event), twin.span_id
            changed[event.span_id] = replace(event, kind="other", name=f"adapter: {event.name}")
    for span in tree.top_down:  # the calls that the tool's code made
        if parent_id := new_parents.get(span.parent_span_id):
            changed[span.span_id] = replace(changed.get(span.span_id, span), parent_span_id=parent_id)
    yield from changed.values()


def _merged(twin: Span, event: Span) -> Span:
    fields = {name: getattr(event, name) or getattr(twin, name) for name in _STATED_FIELDS}
    fields |= {name: getattr(twin, name) or getattr(event, name) for name in _GAP_FIELDS}
    if event.status != "success" or event.next_action == "handoff":
        fields |= {name: getattr(event, name) for name in _OUTCOME_FIELDS}
    return replace(twin, **fields)


class _ToolSpans:
    """The framework's tool spans. Each goes to one event, since some models reuse call ids."""

    def __init__(self, tree: SpanTree) -> None:
        self._tree, self._taken = tree, set[str]()
        self._by_name_and_id: dict[tuple[str, str], deque[Span]] = defaultdict(deque)
        for span in filter(_is_tool_span, tree.in_start_order):
            self._by_name_and_id[span.name, span.call_id].append(span)

    def take(self, event: Span) -> Span | None:
        name = event.name.removeprefix(REFUSAL_PREFIX)
        twin = self._tree.parents.get(event.span_id)
        is_own = twin and _is_tool_span(twin) and twin.name == name and twin.call_id in ("", event.call_id)
        if not (twin and is_own and twin.span_id not in self._taken):
            twin = self._next(event, name, event.call_id)
            # A tool that raised may have a span with no id, which then starts inside the adapter's.
            twin = twin or (self._next(event, name, "") if event.kind == "skill" else None)
        if twin:
            self._taken.add(twin.span_id)
        return twin

    def _next(self, event: Span, name: str, call_id: str) -> Span | None:
        spans = self._by_name_and_id[name, call_id]
        earliest_us = 0 if call_id else event.start_us - CLOCK_SLACK_US
        while spans and (spans[0].span_id in self._taken or spans[0].start_us < earliest_us):
            spans.popleft()
        begun = [
            span
            for span in islice(spans, MAX_SPANS_TRIED)
            if span.span_id not in self._taken and span.start_us <= event.end_us + CLOCK_SLACK_US
        ]
        # Of parallel calls without ids, prefer the one beside the event that ended the same way.
        return min(
            begun,
            key=lambda span: (span.parent_span_id != event.parent_span_id, span.status != event.status),
            default=None,
        )


def _is_tool_span(span: Span) -> bool:
    is_tool = span.kind == "skill" or span.role == "not_a_call"
    return is_tool and span.source != "event" and span.role != "mcp_server"
