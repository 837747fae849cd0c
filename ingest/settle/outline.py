"""Which spans are calls, and what surrounds each span."""

from collections.abc import Sequence

from skillops.telemetry import failures
from skillops.telemetry.settled import Call
from skillops.telemetry.spans import Span
from skillops.telemetry.tree import Tree

# Runtimes round times, some to whole milliseconds, so spans in sequence may seem to overlap by this much.
SLACK_US = 2000

_FILLED_FROM_INSIDE = (
    *("params", "raw_params", "result", "version", "context", "confidence", "candidates", "confirmed"),
    *("permission", "retryable", "external_ms", "fallback", "fallback_of"),
)

Identity = tuple[str, str, str, str]


class Node:
    """A span in its place."""

    __slots__ = ("agent", "call", "chooser", "chose", "context", "identity", "inside", "parent", "span")

    def __init__(self, span: Span, parent: "Node | None") -> None:
        self.span = span
        self.parent = parent
        self.call: Call | None = None
        self.chooser: Node | None = None
        self.chose: list[Call] = []
        self.inside: Node | None = None  # the nearest ancestor that is a call
        self.agent: Node | None = None
        self.context: str = span.context
        self.identity: Identity = (span.user_id, span.session_id, span.channel, span.environment)
        if parent:
            self.inside = parent if parent.call else parent.inside
            self.agent = parent if parent.span.kind == "agent" else parent.agent
            self.context = self.context or parent.context
            self.identity = _filled(self.identity, parent.identity)


class Outline:
    def __init__(self, copies: Sequence[Span], classifier: failures.Classifier) -> None:
        tree = Tree(copies)
        self.nodes: dict[str, Node] = {}
        self.identity: Identity = ("", "", "", "")
        innermost: dict[Node, Span] = {}
        for span in tree.top_down:
            parent = self.nodes[span.parent_span_id] if span.span_id in tree.parents else None
            node = self.nodes[span.span_id] = Node(span, parent)
            self.identity = _filled(self.identity, node.identity)
            if span.kind != "skill" or span.fallback == "exhausted":
                continue
            outer = node.inside
            if outer and outer.call and _same_call(previous := innermost.get(outer, outer.span), span):
                innermost[outer] = span
                _fold(outer.call, outer.span, previous, span)
            else:
                node.call = _call(span)
        self.top_down = list(self.nodes.values())
        self.in_start_order = [self.nodes[span.span_id] for span in tree.in_start_order]
        self.calls = [(node, node.call) for node in self.in_start_order if node.call]
        for node in self.top_down:
            node.identity = _filled(node.identity, self.identity)
        for node, call in self.calls:
            call.user_id, call.session_id, call.channel, call.environment = node.identity
            if call.status == "failed":
                call.error_class = call.error_class or classifier.classify(
                    call.error_code, call.error_message
                )
                call.error_group = failures.group(call.error_code, call.error_message)
            else:
                call.error_class = ""


def _filled(own: Identity, other: Identity) -> Identity:
    if own == other:
        return own
    return own[0] or other[0], own[1] or other[1], own[2] or other[2], own[3] or other[3]


def _same_call(outer: Span, inner: Span) -> bool:
    """An MCP span under a tool span of its name. A server that calls out again starts a new call."""
    if inner.name != outer.name:
        return False
    if not inner.role.startswith("mcp"):
        # Two instrumentations of one tool.
        return inner.call_id == outer.call_id != "" and not inner.fallback
    return not (
        outer.role == "mcp_server" and inner.role == "mcp_client" and inner.parent_span_id == outer.span_id
    )


def _fold(call: Call, outer: Span, previous: Span, inner: Span) -> None:
    """The outermost span is the call. The inner ones know more about a failure, and fill its gaps."""
    for name in _FILLED_FROM_INSIDE:
        if getattr(call, name) in ("", None):
            setattr(call, name, getattr(inner, name))
    # A client that sends again starts afresh. A server that finished does not undo its client's timeout.
    sent_again = inner.role == "mcp_client" and inner.parent_span_id != previous.span_id
    if outer.status == "success" and (call.status == "success" or sent_again):
        call.status = inner.status
    if inner.status == "failed" and call.status == "failed":
        call.error_message = inner.error_message or call.error_message
        call.error_code = inner.error_code or call.error_code
        call.error_class = inner.error_class or call.error_class
    elif call.status == "success":
        call.error_message, call.error_code = outer.error_message, outer.error_code


def _call(span: Span) -> Call:
    return Call(
        span.trace_id,
        span.span_id,
        span.start_us,
        skill=span.name,
        version=span.version,
        parent_span_id=span.parent_span_id,
        duration_ms=span.duration_ms,
        permission=span.permission,
        status=span.status,
        error_class=span.error_class,
        error_code=span.error_code,
        error_message=span.error_message,
        retryable=span.retryable,
        context=span.context,
        confidence=span.confidence,
        confirmed=span.confirmed,
        candidates=span.candidates,
        params=span.params,
        raw_params=span.raw_params,
        result=span.result,
        next_action=span.next_action,
        next_skill=span.next_skill,
        next_text=span.next_text,
        fallback=span.fallback,
        fallback_of=span.fallback_of,
        external_ms=span.external_ms,
        attributes=span.attributes,
    )
