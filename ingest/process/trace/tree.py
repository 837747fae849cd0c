"""A trace as a tree: which spans are calls, and what each span inherits from those around it."""

import msgspec

from ingest.process.trace import gateways
from skillops.core.escaped_json import readable
from skillops.telemetry import cancellation, failures
from skillops.telemetry.rows import SERVED, Call
from skillops.telemetry.spans import MCP_PREFIX, Span, SpanTree

# Runtimes round times, some to whole milliseconds, so spans in sequence may seem to overlap by this much.
CLOCK_SLACK_US = 2000
# How long a span that timed out may take to end after it has cancelled the work inside it.
MAX_UNWIND_US = 1_000_000

# Fields that an inner span of the same call fills in, if the outer span lacks them.
_MERGED_FIELDS = (
    *("params", "raw_params", "result", "version", "context", "confidence", "candidates", "confirmed"),
    *("permission", "retryable", "external_ms", "fallback", "fallback_of", "server", "trigger"),
)
_SERVING_ROLES = (gateways.ROLE, "mcp_server")

Caller = tuple[str, str, str, str, str]  # user id, session id, channel, environment and agent
NO_CALLER: Caller = ("", "", "", "", "")


class Node(msgspec.Struct, eq=False):
    """A span, with its place in the tree."""

    span: Span
    parent: "Node | None"
    enclosing_call: "Node | None"  # the nearest ancestor that is a call
    agent: "Node | None"  # the nearest ancestor of the kind "agent"
    context: str  # the user's request, from this span or an ancestor
    caller: Caller
    call: Call | None = None  # if the span is a call, and was not merged into an outer one
    chosen_by: "Node | None" = None  # for a call: the model call or routing decision that chose it
    chosen_calls: list[Call] = []  # the reverse of `chosen_by`
    timed_out_ancestor: Span | None = None  # the nearest ancestor that failed with a timeout
    has_skill_name: bool = False  # for a call: a gateway has named the skill whose rules it applied


class TraceTree:
    """A trace's nodes and calls. A span without a user or session takes them from the rest of the trace."""

    def __init__(self, tree: SpanTree, classifier: failures.ErrorClassifier) -> None:
        self.nodes = nodes = _build_nodes(tree)
        self.top_down = list(nodes.values())
        self.caller = NO_CALLER
        for node in self.top_down:
            if node.caller != self.caller:  # seldom true, and comparing is faster than filling
                self.caller = _fill_gaps(self.caller, node.caller)
        if not self.caller[-1]:
            self.caller = (*self.caller[:-1], _agent_service(self.top_down))
        self.in_start_order: list[Node] = []
        self.calls: list[tuple[Node, Call]] = []
        for span in tree.in_start_order:
            self.in_start_order.append(node := nodes[span.span_id])
            if node.caller != self.caller:
                node.caller = _fill_gaps(node.caller, self.caller)
            if call := node.call:
                self.calls.append((node, call))
                call.user_id, call.session_id, call.channel, call.environment, call.agent = node.caller
                if call.status != "success":
                    _read_cancellation(node, call, classifier)
                if call.status == "failed":
                    code, message = call.error_code, readable(call.error_message)
                    call.error_class = call.error_class or classifier.classify(code, message)
                    call.error_group = failures.error_group(code, message)
                else:
                    call.error_class = ""


def _read_cancellation(node: Node, call: Call, classifier: failures.ErrorClassifier) -> None:
    """Set an interrupted call's status: failed if time ran out, and otherwise cancelled."""
    if call.status == "paused" or not cancellation.was_interrupted(call.error_code, call.error_message):
        return
    if call.status == "failed" and classifier.has_rule_for(call.error_code):
        return
    call.status = cancellation.effective_status(call)
    outer = node.timed_out_ancestor
    # `asyncio.wait_for` and its like raise a cancellation inside the call, and the timeout only outside it.
    if call.status == "cancelled" and outer and abs(outer.end_us - node.span.end_us) <= MAX_UNWIND_US:
        call.status, call.error_code, call.error_message = "failed", outer.error_code, outer.error_message
    if call.status == "failed" and not call.error_class:
        error_class = classifier.classify(call.error_code, call.error_message)
        call.error_class = "system" if error_class == "unknown" else error_class


def _timed_out(span: Span) -> bool:
    message = span.error_message[: cancellation.MAX_MESSAGE_LENGTH]
    return failures.mentions_timeout(f"{span.error_code} {message}")


def _build_nodes(tree: SpanTree) -> dict[str, Node]:
    """Return the nodes by span id, from the top down."""
    nodes: dict[str, Node] = {}
    innermost: dict[Node, Span] = {}  # for each call, the span that was merged into it last
    for span in tree.top_down:
        caller = (span.user_id, span.session_id, span.channel, span.environment, span.agent)
        if span.span_id in tree.parents:
            parent = nodes[span.parent_span_id]
            node = Node(
                span,
                parent,
                parent if parent.call else parent.enclosing_call,
                parent if parent.span.kind == "agent" else parent.agent,
                span.context or parent.context,
                _fill_gaps(caller, parent.caller),
            )
            timed_out = parent.span.status == "failed" and _timed_out(parent.span)
            node.timed_out_ancestor = parent.span if timed_out else parent.timed_out_ancestor
        else:
            node = Node(span, None, None, None, span.context, caller)
        nodes[span.span_id] = node
        if span.kind == "skill" and span.fallback != "exhausted":  # "exhausted": the runtime gave up
            outer = node.enclosing_call
            if outer and outer.call and _is_same_call(previous := innermost.get(outer, outer.span), span):
                innermost[outer] = span
                if span.role in _SERVING_ROLES:
                    outer.call.report = SERVED
                _merge(outer.call, outer.span, previous, span)
                if span.role == gateways.ROLE:
                    _follow_gateway(outer, outer.call, span)
            else:
                node.call = _new_call(span)
                if span.role in _SERVING_ROLES:
                    node.call.report = SERVED
                if span.role == gateways.ROLE:
                    _follow_gateway(node, node.call, span)
    return nodes


def _follow_gateway(node: Node, call: Call, span: Span) -> None:
    """A client knows only the gateway's name for the server and the tool, and not whose version ran."""
    call.skill, call.server, call.version = span.name, span.server, span.version or call.version
    node.caller = _fill_gaps((span.user_id, "", "", span.environment, ""), node.caller)
    node.has_skill_name = bool(span.version)


def _fill_gaps(caller: Caller, source: Caller) -> Caller:
    user_id, session_id, channel, environment, agent = caller
    return (
        user_id or source[0],
        session_id or source[1],
        channel or source[2],
        environment or source[3],
        agent or source[4],
    )


def _agent_service(top_down: list[Node]) -> str:
    """Return the service that ran the agent, which may be behind a gateway and in front of MCP servers."""
    servers = {node.span.service for node in top_down if node.span.role == "mcp_server"}
    for node in top_down:
        span = node.span
        if span.kind != "other" and span.service and (span.kind != "skill" or span.service not in servers):
            return span.service
    return ""


def _is_same_call(outer: Span, inner: Span) -> bool:
    """Whether a skill span records the same call as the span around it, as MCP clients and servers do.

    An MCP server that calls another server starts a new call.
    """
    if inner.role == gateways.ROLE:
        return gateways.is_call_of(outer, inner)
    if outer.role == gateways.ROLE:
        return gateways.is_run_of(inner, outer)
    if inner.name != outer.name:  # a client may call a server's tool mcp__SERVER__TOOL
        is_long_name = outer.name.startswith(MCP_PREFIX) and outer.name.endswith(f"__{inner.name}")
        return is_long_name and inner.role.startswith("mcp")
    if not inner.role.startswith("mcp"):
        # Two instrumentations of one tool, or two layers of one framework.
        if inner.fallback or (inner.call_id and outer.call_id):
            return inner.call_id == outer.call_id and not inner.fallback
        if "inferred" in (inner.role, outer.role):
            return True
        is_child = inner.parent_span_id == outer.span_id and "event" not in (inner.source, outer.source)
        return is_child and (inner.source != outer.source or inner.params == outer.params != "")
    return not (
        outer.role == "mcp_server" and inner.role == "mcp_client" and inner.parent_span_id == outer.span_id
    )


def _merge(call: Call, outer: Span, previous: Span, inner: Span) -> None:
    """Merge an inner span into its call. The span fills the call's gaps, and its error replaces the call's.

    `outer` is the call's own span, and `previous` is the span that was merged last, or else `outer`.
    """
    for name in _MERGED_FIELDS:
        if getattr(call, name) in ("", None):
            setattr(call, name, getattr(inner, name))
    # A client's second send replaces the status of its first. But a server that finishes late does not undo
    # its client's timeout.
    sent_again = inner.role == "mcp_client" and inner.parent_span_id != previous.span_id
    sent_again = sent_again or (inner.role == gateways.ROLE and previous.role in _SERVING_ROLES)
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


def _new_call(span: Span) -> Call:
    # Assigning is several times faster than keyword arguments, or `setattr` in a loop.
    call = Call(span.trace_id, span.span_id, span.start_us)
    call.skill, call.version, call.parent_span_id = span.name, span.version, span.parent_span_id
    call.duration_ms, call.external_ms = span.duration_ms, span.external_ms
    call.permission, call.confirmed, call.attributes = span.permission, span.confirmed, span.attributes
    call.context, call.confidence, call.candidates = span.context, span.confidence, span.candidates
    call.params, call.raw_params, call.result = span.params, span.raw_params, span.result
    call.status, call.error_class, call.retryable = span.status, span.error_class, span.retryable
    call.error_code, call.error_message = span.error_code, span.error_message
    call.next_action, call.next_skill, call.next_text = span.next_action, span.next_skill, span.next_text
    call.fallback, call.fallback_of = span.fallback, span.fallback_of
    call.server, call.trigger = span.server, span.trigger
    return call
