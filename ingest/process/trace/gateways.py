"""The spans of `skillops-sdk gateway`, which the agent's, its MCP client's and the upstream's may surround.

The gateway chose the version and the server, so its span leads when they are merged into one call.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from ingest.common import payloads
from skillops.telemetry.spans import GATEWAY_TOOL_KEY, MCP_PREFIX, Span, SpanTree, is_gateways

ROLE = "mcp_gateway"
_UPSTREAM_NAME = "mcp.gateway.upstream_tool"
_INPUT_REQUIRED = "input required: "
_DEFAULT_CLIENT_NAMES = ("mcp", "mcp-client")  # of MCP's libraries, when the agent gives none


def is_unlinked(span: Span) -> bool:
    """Whether it is a gateway's span for a client that sent no `traceparent`."""
    return not span.parent_span_id and is_gateways(span)


def asks_for_input(gateway_span: Span) -> bool:
    return gateway_span.kind != "skill" and gateway_span.name.startswith(_INPUT_REQUIRED)


def tool_name(gateway_span: Span) -> str:
    return _attribute(gateway_span, GATEWAY_TOOL_KEY)


def is_name_of(clients_name: str, name: str) -> bool:
    return clients_name == name or (
        clients_name.startswith(MCP_PREFIX) and clients_name.endswith(f"__{name}")
    )


def is_call_of(outer: Span, gateway_span: Span) -> bool:
    """Whether a span around the gateway's is the client's side of the same call."""
    return is_name_of(outer.name, tool_name(gateway_span))


def is_run_of(inner: Span, gateway_span: Span) -> bool:
    """Whether a span inside the gateway's is the upstream's side of the same call."""
    return inner.name == _attribute(gateway_span, _UPSTREAM_NAME)


def mark(tree: SpanTree) -> Iterator[Span]:
    """Give the gateway's calls their role. If it refused, or asked for input, others saw no call either."""
    enclosing: dict[str, Span | None] = {}  # by span id: the nearest ancestor that is a call or the gateway's
    asking: dict[str, Span] = {}  # by span id: the gateway's `input required` that the span is part of
    dropped: set[str] = set()
    for span in tree.top_down:
        around = tree.parents.get(span.span_id)
        if around and around.kind != "skill" and not is_gateways(around):
            around = enclosing[around.span_id]
        enclosing[span.span_id] = around
        if not is_gateways(span):
            round_ = asking.get(around.span_id) if around and span.kind == "skill" else None
            if round_ and is_run_of(span, round_):
                asking[span.span_id] = round_
                yield replace(span, kind="other", role="mcp_server")
        elif span.kind == "skill":
            client = _attribute(span, "mcp.client.name")
            yield replace(span, role=ROLE, service="" if client in _DEFAULT_CLIENT_NAMES else client)
        elif asks_for_input(span):
            asking[span.span_id] = span
            if around and around.role == "mcp_client" and is_call_of(around, span):
                yield replace(around, kind="other")  # a span further out also covers the retry
        else:
            while around and around.span_id not in dropped and is_call_of(around, span):
                dropped.add(around.span_id)
                yield replace(around, kind="other", role="not_a_call")
                around = enclosing.get(around.span_id)


def _attribute(span: Span, key: str) -> str:
    attributes = payloads.parse(span.attributes)
    return value if isinstance(attributes, dict) and isinstance(value := attributes.get(key), str) else ""
