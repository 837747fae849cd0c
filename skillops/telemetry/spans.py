"""A span: one record as it was received, whichever way it came in."""

from collections.abc import Iterable

import msgspec

KINDS = ("skill", "llm", "agent", "route", "other")
STATUSES = ("success", "failed", "paused", "cancelled")
ERROR_CLASSES = ("param", "permission", "business", "system", "unknown")
FALLBACKS = ("retry", "alternate", "exhausted")
ACTIONS = ("respond", "call_skill", "retry", "ask_user", "handoff", "stop")
# Ends the id of an imported call whose result is not in the log yet. A stored span cannot be updated, so
# the finished call comes under the id without this ending, and takes its place.
UNANSWERED_SUFFIX = ":unanswered"


class Span(msgspec.Struct, array_like=True, gc=False):
    """Unknown is "" for text and None for the rest.

    Queued batches hold these by position: add fields at the end, with a default, and never reorder them.
    """

    trace_id: str
    span_id: str
    start_us: int
    parent_span_id: str = ""
    duration_ms: float | None = None
    kind: str = "skill"
    name: str = ""  # the skill, or the label of another kind
    # "mcp_client", "mcp_server" or "embedding": what settling must know beyond the kind.
    role: str = ""
    source: str = ""  # the format it was read from
    version: str = ""

    status: str = "success"
    error_class: str = ""
    error_code: str = ""
    error_message: str = ""
    retryable: bool | None = None
    fallback: str = ""
    fallback_of: str = ""

    context: str = ""
    confidence: float | None = None
    confirmed: bool | None = None
    # These five are JSON text.
    candidates: str = ""
    params: str = ""
    raw_params: str = ""
    result: str = ""
    requested: str = ""  # [[call id, skill], ...] that a model's reply asked for
    call_id: str = ""
    next_action: str = ""
    next_skill: str = ""
    next_text: str = ""

    model: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    external_ms: float | None = None

    user_id: str = ""
    session_id: str = ""
    permission: str = ""
    channel: str = ""
    environment: str = ""

    # JSON objects: whatever no field above holds, and what OpenTelemetry says about the sender.
    attributes: str = ""
    resource: str = ""

    # Set by the drain. Of two copies of one span, the lower number wins.
    stored_ns: int = 0

    # What masking needs to recognise this span's masked values in the trace's other spans.
    fingerprints: str = ""
    # A checksum of the trace's fingerprints that this span was searched for, so that it is searched once.
    searched_for: int = 0

    @property
    def end_us(self) -> int:
        return self.start_us + round((self.duration_ms or 0) * 1000)


def start_order(span: Span) -> tuple[int, float, str]:
    # Some runtimes round to milliseconds: of two spans that start together, the brief one came first.
    return span.start_us, span.duration_ms or 0, span.span_id


class SpanTree:
    """The first copy of each span. One whose parent is absent, or is in a cycle with it, is a root."""

    def __init__(self, copies: Iterable[Span]) -> None:
        by_id: dict[str, Span] = {}
        for span in copies:
            first = by_id.get(span.span_id)
            if first is None or span.stored_ns < first.stored_ns:
                by_id[span.span_id] = span
        for span_id in [span_id for span_id in by_id if span_id.endswith(UNANSWERED_SUFFIX)]:
            if span_id.removesuffix(UNANSWERED_SUFFIX) in by_id:
                del by_id[span_id]
        self.by_id = by_id
        self.in_start_order = sorted(by_id.values(), key=start_order)
        self.parents: dict[str, Span] = {}
        for span_id, span in by_id.items():
            if span.parent_span_id in by_id:
                self.parents[span_id] = by_id[span.parent_span_id]
        self.top_down = self._walk()
        if len(self.top_down) < len(by_id):
            self._cut_cycles()
            self.top_down = self._walk()

    def lacks_parent(self, span: Span) -> bool:
        """Whether the span names a parent that never arrived."""
        return span.parent_span_id not in ("", span.trace_id) and span.parent_span_id not in self.by_id

    def _walk(self) -> list[Span]:
        """Depth first, siblings in start order. Iterative, since a chain may be thousands deep."""
        stack: list[Span] = []
        children: dict[str, list[Span]] = {}
        for span in self.in_start_order[::-1]:
            if span.span_id not in self.parents:
                stack.append(span)
            elif span.parent_span_id in children:
                children[span.parent_span_id].append(span)
            else:
                children[span.parent_span_id] = [span]
        order = []
        while stack:
            span = stack.pop()
            order.append(span)
            if span.span_id in children:
                stack += children[span.span_id]
        return order

    def _cut_cycles(self) -> None:
        seen = {span.span_id for span in self.top_down}
        for span_id in self.by_id:
            path = []
            while span_id not in seen:
                seen.add(span_id)
                path.append(span_id)
                span_id = self.parents[span_id].span_id
            if span_id in path:
                for member in path[path.index(span_id) :]:
                    del self.parents[member]
