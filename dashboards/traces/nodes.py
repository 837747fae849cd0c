"""A trace arranged for reading: each span with its place in the tree and what was settled from it."""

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
from skillops.telemetry.spans import Span


@dataclass(eq=False, repr=False)
class Node:
    span: Span
    call: Call | None
    charge: ModelCall | None
    parent: "Node | None"
    orphan: bool
    depth: int = 0
    inside: "Node | None" = None  # the nearest ancestor that is a call
    failures_below: int = 0
    failed_calls_below: int = 0
    chooser: "Node | None" = None
    chose: list["Node"] = field(default_factory=list)
    first_attempt: "Node | None" = None
    fallbacks: list["Node"] = field(default_factory=list)
    findings: tuple[Finding, ...] = ()

    @property
    def facts(self) -> Call | Span:
        """A call has its span's fields, with the gaps filled from the spans around it."""
        return self.call or self.span

    @property
    def status(self) -> str:
        """Empty for a marker, which ran nothing and so neither failed nor succeeded."""
        if self.exhausted:
            return ""
        return self.call.status if self.call else cancellation.effective_status(self.span)

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def exhausted(self) -> bool:
        """A marker that no fallback was left, which is not a call."""
        return self.span.fallback == "exhausted"

    @property
    def folded(self) -> bool:
        """Another layer's record of the call above it."""
        same_name = self.inside is not None and self.inside.span.name == self.span.name
        return same_name and self.call is None and self.span.role.startswith("mcp")

    @property
    def name(self) -> str:
        return self.span.name or self.span.model or str(labels.KIND.get(self.span.kind, self.span.kind))

    @property
    def model(self) -> str:
        return self.span.model or (self.charge.model if self.charge else "")

    @property
    def confidence(self) -> str:
        """Two decimals, without rounding a doubt up to certainty."""
        value = self.facts.confidence
        return "" if value is None else f"{min(value, 0.99) if value < 1 else value:.2f}"

    @property
    def fallback_note(self) -> tuple[str, str] | None:
        """The tone and words for a fallback, or for how a first attempt's fallbacks ended."""
        call = self.call
        if fallback := self.facts.fallback:
            tone, text = "bad" if self.exhausted else "accent", str(labels.FALLBACK[fallback])
        elif call and call.outcome in ("retry", "alternate", "lost"):
            tone, text = "bad" if call.outcome == "lost" else "warn", str(labels.OUTCOME[call.outcome])
        else:
            return None
        return tone, _("%s (inferred)") % text if call and call.fallback_inferred else text


class Nodes:
    """Nothing here recurses, since a trace may be thousands of spans deep."""

    def __init__(self, trace: Trace, findings: Iterable[Finding] = ()) -> None:
        tree = trace.tree
        calls = {call.span_id: call for call in trace.calls}
        charges = {charge.span_id: charge for charge in trace.model_calls}
        self.by_id: dict[str, Node] = {}
        for span in tree.top_down:
            key = span.span_id
            parent = self.by_id[span.parent_span_id] if key in tree.parents else None
            node = self.by_id[key] = Node(
                span, calls.get(key), charges.get(key), parent, tree.lacks_parent(span)
            )
            if parent:
                node.depth, node.inside = parent.depth + 1, parent if parent.call else parent.inside
        for finding in findings:
            if flagged := self.by_id.get(finding.span_id):
                flagged.findings += (finding,)
        self.top_down = list(self.by_id.values())
        self.in_start_order = [self.by_id[span.span_id] for span in tree.in_start_order]
        self.start_us = tree.in_start_order[0].start_us
        for node in reversed(self.top_down):
            if node.parent:
                node.parent.failures_below += node.failures_below + (node.failed and not node.folded)
                node.parent.failed_calls_below += node.failed_calls_below + bool(node.failed and node.call)
        for node in self.in_start_order:
            if node.call and (chooser := self.by_id.get(node.call.chosen_by)):
                node.chooser = chooser
                chooser.chose.append(node)
            first = self.by_id.get(node.facts.fallback_of)
            if first and first is not node:
                node.first_attempt = first.first_attempt or first
                node.first_attempt.fallbacks.append(node)

    @cached_property
    def timed(self) -> bool:
        """Logs without times give spans an order but no durations, and their starts mean nothing."""
        return any(node.span.duration_ms is not None for node in self.top_down)

    @cached_property
    def any_confidence(self) -> bool:
        return any(node.facts.confidence is not None for node in self.top_down)

    @cached_property
    def opening(self) -> Node:
        """Where to look first: where a lasting failure started, or else any failure, calls first."""
        nodes = self.in_start_order
        # The calls whose failure nothing rescued, and every caller above passed up.
        lasting: set[Node] = set()
        for node in self.top_down:
            unrescued = node.call and node.call.outcome in ("failed", "lost")
            passed_up = node.call and node.call.reached_caller and node.inside in lasting
            if unrescued and (passed_up or not node.inside):
                lasting.add(node)
        preferences = (
            (node for node in nodes if node in lasting and node.call and not node.call.failed_below),
            (node for node in nodes if node.call and node.failed and not node.failed_calls_below),
            (node for node in nodes if node.failed and not node.failures_below),
            (node for node in nodes if node.findings),
            (node for node in nodes if node.call),
        )
        return next((node for preferred in preferences for node in preferred), self.top_down[0])

    def offset_ms(self, node: Node) -> float | None:
        return (node.span.start_us - self.start_us) / 1000 if self.timed else None

    def matching(self, text: str) -> list[Node]:
        """The spans that hold every word of `text`, in either case."""
        wanted = text.casefold().split()
        return [node for node in self.top_down if all(map(_searched(node).__contains__, wanted))]


def _searched(node: Node) -> str:
    span, facts = node.span, node.facts
    # The span's own context: a call inherits the request's, which would match every one of them.
    own = (
        span.span_id,
        span.name,
        node.model,
        span.context,
        span.next_text,
        span.raw_params,
        span.attributes,
    )
    settled = (facts.params, facts.result, facts.error_class, facts.error_code, facts.error_message)
    texts = (*own, *settled, node.status, facts.fallback, facts.version)
    return "\n".join(map(readable, texts)).casefold()
