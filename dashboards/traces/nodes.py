"""A trace's spans as linked nodes, each with its call, model call and findings, for the trace pages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from django.utils.translation import gettext as _

from dashboards.common import labels
from skillops.core.escaped_json import readable
from skillops.findings.queries import Finding
from skillops.telemetry import cancellation
from skillops.telemetry.queries.traces import Trace
from skillops.telemetry.rows import Call, ModelCall
from skillops.telemetry.spans import STAND_IN_SOURCE, Span, is_gateways


def received_spans(trace: Trace) -> list[Span]:
    """The trace's spans, parents first, without the stand-ins for calls that have no span."""
    return [span for span in trace.tree.top_down if span.source != STAND_IN_SOURCE]


@dataclass(eq=False, repr=False)
class SpanNode:
    span: Span
    call: Call | None
    model_call: ModelCall | None
    parent: "SpanNode | None"
    is_orphan: bool  # its parent has not arrived
    depth: int = 0
    enclosing_call: "SpanNode | None" = None  # the nearest ancestor that is a call
    failures_below: int = 0  # failed spans among its descendants
    failed_calls_below: int = 0  # failed calls among its descendants
    chooser: "SpanNode | None" = None  # the model call or routing span that chose this call
    chosen_calls: list["SpanNode"] = field(default_factory=list)
    first_attempt: "SpanNode | None" = None  # set only on a fallback
    fallbacks: list["SpanNode"] = field(default_factory=list)
    findings: tuple[Finding, ...] = ()
    partner: list[str] | None = None  # the trace id and span id of the same call in another trace

    @property
    def record(self) -> Call | Span:
        """The node's call, whose fields are completed from nearby spans; or its span, if it is no call."""
        return self.call or self.span

    @property
    def status(self) -> str:
        """Empty for an `exhausted` marker, which ran nothing and so neither failed nor succeeded."""
        if self.exhausted:
            return ""
        return self.call.status if self.call else cancellation.effective_status(self.span)

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def exhausted(self) -> bool:
        """Whether the span only marks that no fallback was left. Such a span is not a call."""
        return self.span.fallback == "exhausted"

    @property
    def is_duplicate(self) -> bool:
        """Whether the span is an MCP layer's second record of the call that encloses it."""
        if self.call or not (outer := self.enclosing_call):
            return False
        is_mcp, parent = self.span.role.startswith("mcp"), self.parent
        # A gateway may have its own name for the tool.
        if is_gateways(self.span) or (is_mcp and parent and is_gateways(parent.span)):
            return self.span.kind == "skill"
        return is_mcp and outer.span.name == self.span.name

    @property
    def is_gateways(self) -> bool:
        return is_gateways(self.span)

    @property
    def is_stand_in(self) -> bool:
        """Whether only a model call's messages show this call."""
        return self.span.source == STAND_IN_SOURCE

    @property
    def name(self) -> str:
        return self.span.name or self.span.model or str(labels.KIND.get(self.span.kind, self.span.kind))

    @property
    def model(self) -> str:
        return self.span.model or (self.model_call.model if self.model_call else "")

    @property
    def confidence(self) -> str:
        """Two decimals. A value below 1 is never rounded up to 1.00."""
        value = self.record.confidence
        return "" if value is None else f"{min(value, 0.99) if value < 1 else value:.2f}"

    @property
    def fallback_badge(self) -> tuple[str, str] | None:
        """A badge's CSS class and text: the kind of fallback, or how a first attempt's fallbacks ended."""
        call = self.call
        if fallback := self.record.fallback:
            tone, text = "bad" if self.exhausted else "accent", str(labels.FALLBACK[fallback])
        elif call and call.outcome in ("retry", "alternate", "lost"):
            tone, text = "bad" if call.outcome == "lost" else "warn", str(labels.OUTCOME[call.outcome])
        else:
            return None
        return tone, _("%s (inferred)") % text if call and call.fallback_inferred else text


class SpanNodes:
    """All the nodes of a trace. Nothing here recurses, because a trace may be thousands of spans deep."""

    def __init__(self, trace: Trace, findings: Iterable[Finding] = ()) -> None:
        tree = trace.tree
        calls = {call.span_id: call for call in trace.calls}
        model_calls = {model_call.span_id: model_call for model_call in trace.model_calls}
        self.by_id: dict[str, SpanNode] = {}
        for span in tree.top_down:
            call, model_call = calls.get(span.span_id), model_calls.get(span.span_id)
            parent = self.by_id[span.parent_span_id] if span.span_id in tree.parents else None
            node = SpanNode(span, call, model_call, parent, is_orphan=tree.lacks_parent(span))
            self.by_id[span.span_id] = node
            if parent:
                node.depth = parent.depth + 1
                node.enclosing_call = parent if parent.call else parent.enclosing_call
        for span_id, partner in trace.paired.items():
            if paired_node := self.by_id.get(span_id):
                paired_node.partner = partner
        for finding in findings:
            if flagged_node := self.by_id.get(finding.span_id):
                flagged_node.findings += (finding,)
        self.top_down = list(self.by_id.values())
        self.in_start_order = [self.by_id[span.span_id] for span in tree.in_start_order]
        self.start_us = tree.in_start_order[0].start_us
        for node in reversed(self.top_down):
            if node.parent:
                node.parent.failures_below += node.failures_below + (node.failed and not node.is_duplicate)
                node.parent.failed_calls_below += node.failed_calls_below + bool(node.failed and node.call)
        for node in self.in_start_order:
            if node.call and (chooser := self.by_id.get(node.call.chosen_by)):
                node.chooser = chooser
                chooser.chosen_calls.append(node)
            failed_attempt = self.by_id.get(node.record.fallback_of)
            if failed_attempt and failed_attempt is not node:
                node.first_attempt = failed_attempt.first_attempt or failed_attempt
                node.first_attempt.fallbacks.append(node)

    @cached_property
    def counted_in(self) -> list[str] | None:
        """If this is a gateway's trace of an agent's call: the agent's trace id and span id."""
        return next((node.partner for node in self.top_down if node.partner and node.is_gateways), None)

    @cached_property
    def has_durations(self) -> bool:
        """False for imported logs without times, whose start times only give the spans an order."""
        return any(node.span.duration_ms is not None for node in self.top_down)

    @cached_property
    def has_confidences(self) -> bool:
        return any(node.record.confidence is not None for node in self.top_down)

    @cached_property
    def default_selection(self) -> SpanNode:
        """The span to open first: where an unrescued failure started, else any failure, finding or call."""
        nodes = self.in_start_order
        # The failed calls that no fallback rescued, and whose failure was passed all the way up.
        unrescued_chain: set[SpanNode] = set()
        for node in self.top_down:
            unrescued = node.call and node.call.outcome in ("failed", "lost")
            passed_up = node.call and node.call.reached_caller and node.enclosing_call in unrescued_chain
            if unrescued and (passed_up or not node.enclosing_call):
                unrescued_chain.add(node)
        preferences = (  # `failed_below` is set on a call whose failure came from a nested call
            (node for node in nodes if node in unrescued_chain and node.call and not node.call.failed_below),
            (node for node in nodes if node.call and node.failed and not node.failed_calls_below),
            (node for node in nodes if node.failed and not node.failures_below),
            (node for node in nodes if node.findings),
            (node for node in nodes if node.call),
        )
        return next((node for candidates in preferences for node in candidates), self.top_down[0])

    def offset_ms(self, node: SpanNode) -> float | None:
        return (node.span.start_us - self.start_us) / 1000 if self.has_durations else None

    def matching(self, text: str) -> list[SpanNode]:
        """The spans that contain every word of `text`, ignoring case."""
        words = text.casefold().split()
        return [node for node in self.top_down if all(map(_searchable_text(node).__contains__, words))]


def _searchable_text(node: SpanNode) -> str:
    span, record = node.span, node.record
    # Use the span's own context. Every call inherits the request's context, which would match every call.
    own_texts = (span.span_id, span.name, span.context, span.next_text, span.raw_params, span.attributes)
    record_texts = (record.params, record.result, record.error_class, record.error_code, record.error_message)
    texts = (*own_texts, *record_texts, node.model, node.status, record.fallback, record.version)
    return "\n".join(map(readable, texts)).casefold()
