"""Which spans are calls, and what surrounds each span."""

from collections.abc import Sequence

import msgspec

from skillops.core.escaped_json import readable
from skillops.telemetry import cancellation, failures
from skillops.telemetry.rows import Call
from skillops.telemetry.spans import Span, SpanTree

# Runtimes round times, some to whole milliseconds, so spans in sequence may seem to overlap by this much.
CLOCK_SLACK_US = 2000
# How long a span that timed out may take to end after it has cancelled the work inside it.
UNWINDING_US = 1_000_000

_FILLED_FROM_INSIDE = (
    *("params", "raw_params", "result", "version", "context", "confidence", "candidates", "confirmed"),
    *("permission", "retryable", "external_ms", "fallback", "fallback_of"),
)

Identity = tuple[str, str, str, str]
NOBODY: Identity = ("", "", "", "")


class Node(msgspec.Struct, eq=False):
    """A span in its place."""

    span: Span
    parent: "Node | None"
    inside: "Node | None"  # the nearest ancestor that is a call
    agent: "Node | None"
    context: str
    identity: Identity
    call: Call | None = None
    chooser: "Node | None" = None
    chose: list[Call] = []
    timed_out_above: Span | None = None  # the nearest ancestor that failed with a timeout


class TraceTree:
    __slots__ = ("calls", "identity", "in_start_order", "nodes", "top_down")

    def __init__(self, copies: Sequence[Span], classifier: failures.ErrorClassifier) -> None:
        tree = SpanTree(copies)
        self.nodes = nodes = _placed(tree)
        self.top_down = list(nodes.values())
        self.identity = identity = self.top_down[0].identity if nodes else NOBODY
        for node in self.top_down:
            if node.identity != identity:
                self.identity = identity = _filled(identity, node.identity)
        self.in_start_order: list[Node] = []
        self.calls: list[tuple[Node, Call]] = []
        for span in tree.in_start_order:
            node = nodes[span.span_id]
            self.in_start_order.append(node)
            if node.identity != identity:
                node.identity = _filled(node.identity, identity)
            if call := node.call:
                self.calls.append((node, call))
                call.user_id, call.session_id, call.channel, call.environment = node.identity
                if call.status != "success":
                    _read_cancellation(node, call, classifier)
                if call.status == "failed":
                    code, message = call.error_code, readable(call.error_message)
                    call.error_class = call.error_class or classifier.classify(code, message)
                    call.error_group = failures.error_group(code, message)
                else:
                    call.error_class = ""


def _read_cancellation(node: Node, call: Call, classifier: failures.ErrorClassifier) -> None:
    """Tell a call that was cancelled from one that was interrupted because time ran out."""
    if call.status == "paused" or not cancellation.was_interrupted(call.error_code, call.error_message):
        return
    if call.status == "failed" and classifier.has_rule_for(call.error_code):
        return
    call.status = cancellation.effective_status(call)
    outer = node.timed_out_above
    # `asyncio.wait_for` and its like raise a cancellation inside the call, and the timeout only outside it.
    if call.status == "cancelled" and outer and abs(outer.end_us - node.span.end_us) <= UNWINDING_US:
        call.status, call.error_code, call.error_message = "failed", outer.error_code, outer.error_message
    if call.status == "failed" and not call.error_class:
        found = classifier.classify(call.error_code, call.error_message)
        call.error_class = "system" if found == "unknown" else found


def _timed_out(span: Span) -> bool:
    return failures.mentions_timeout(
        f"{span.error_code} {span.error_message[: cancellation.MAX_MESSAGE_LENGTH]}"
    )


def _placed(tree: SpanTree) -> dict[str, Node]:
    """The nodes by span id, from the top down."""
    nodes: dict[str, Node] = {}
    innermost: dict[Node, Span] = {}
    for span in tree.top_down:
        if span.span_id in tree.parents:
            parent = nodes[span.parent_span_id]
            user, session, channel, environment = parent.identity
            node = Node(
                span,
                parent,
                parent if parent.call else parent.inside,
                parent if parent.span.kind == "agent" else parent.agent,
                span.context or parent.context,
                (
                    span.user_id or user,
                    span.session_id or session,
                    span.channel or channel,
                    span.environment or environment,
                ),
            )
            timed_out = parent.span.status == "failed" and _timed_out(parent.span)
            node.timed_out_above = parent.span if timed_out else parent.timed_out_above
        else:
            identity = (span.user_id, span.session_id, span.channel, span.environment)
            node = Node(span, None, None, None, span.context, identity)
        nodes[span.span_id] = node
        if span.kind == "skill" and span.fallback != "exhausted":
            outer = node.inside
            if outer and outer.call and _same_call(previous := innermost.get(outer, outer.span), span):
                innermost[outer] = span
                _fold(outer.call, outer.span, previous, span)
            else:
                node.call = _call(span)
    return nodes


def _filled(own: Identity, other: Identity) -> Identity:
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
        # A client that times out cancels its server's work, which must not hide the timeout.
        if (call.error_code or call.error_message) and cancellation.effective_status(inner) == "cancelled":
            return
        call.error_message = inner.error_message or call.error_message
        call.error_code = inner.error_code or call.error_code
        call.error_class = inner.error_class or call.error_class
    elif call.status == "success":
        call.error_message, call.error_code = outer.error_message, outer.error_code


def _call(span: Span) -> Call:
    # So many keyword arguments would take four times as long as assigning.
    call = Call(span.trace_id, span.span_id, span.start_us)
    call.skill = span.name
    call.version = span.version
    call.parent_span_id = span.parent_span_id
    call.duration_ms = span.duration_ms
    call.permission = span.permission
    call.status = span.status
    call.error_class = span.error_class
    call.error_code = span.error_code
    call.error_message = span.error_message
    call.retryable = span.retryable
    call.context = span.context
    call.confidence = span.confidence
    call.confirmed = span.confirmed
    call.candidates = span.candidates
    call.params = span.params
    call.raw_params = span.raw_params
    call.result = span.result
    call.next_action = span.next_action
    call.next_skill = span.next_skill
    call.next_text = span.next_text
    call.fallback = span.fallback
    call.fallback_of = span.fallback_of
    call.external_ms = span.external_ms
    call.attributes = span.attributes
    return call
