"""A span, which is one record as it was received, and the tree that a trace's spans form."""

import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

KINDS = ("skill", "llm", "agent", "route", "other")  # a call, a model call, an agent's run, a routing choice
STATUSES = ("success", "failed", "paused", "cancelled")
ERROR_CLASSES = ("param", "permission", "business", "system", "unknown")
FALLBACKS = ("retry", "alternate", "exhausted")
ACTIONS = ("respond", "call_skill", "retry", "ask_user", "handoff", "stop")
TRIGGERS = ("model", "user")
BUILT_IN_SERVER = "built-in"  # the `server` of a coding agent's own tools, such as Read and Bash
MCP_PREFIX = "mcp__"  # of mcp__SERVER__TOOL, which is what some clients name a server's tool
GATEWAY_TOOL_KEY = "mcp.gateway.tool"  # the attribute that holds the name by which a gateway lists a tool
STAND_IN_SOURCE = "messages"  # the `source` of a span made up for a call that only a model's messages show
# Added to the id of an imported call whose result is not in the log yet. A stored span cannot be updated,
# so a later import sends the finished call without the suffix, and `SpanTree` drops the unfinished one.
UNANSWERED_SUFFIX = ":unanswered"


class Span(msgspec.Struct, array_like=True, gc=False):
    """A row of the `spans` table. An unknown value is "" for text and None for the rest.

    Queued batches hold the fields by position: add fields at the end, with a default, and never reorder them.
    """

    trace_id: str
    span_id: str
    start_us: int
    parent_span_id: str = ""
    duration_ms: float | None = None
    kind: str = "skill"
    name: str = ""  # the skill's name, or a label for a span of another kind
    # A refinement of `kind` that trace assembly needs: "mcp_client", "mcp_server", "mcp_handler" (the parent
    # of a server's span), "embedding", "inferred" (no format declared the kind), "messages" (log records of
    # its parent), "not_a_call" (a tool span of no skill) or "unrecognised" (AI traffic of no known kind).
    # `formats.coding_agents` has more.
    role: str = ""
    source: str = ""  # the format it was read from
    version: str = ""

    status: str = "success"
    error_class: str = ""
    error_code: str = ""
    error_message: str = ""
    retryable: bool | None = None
    fallback: str = ""  # one of FALLBACKS; "exhausted" marks that the runtime gave up
    fallback_of: str = ""  # the span id of the failed call

    context: str = ""  # the end user's request
    confidence: float | None = None  # the router's, from 0 to 1
    confirmed: bool | None = None  # whether the end user confirmed the call
    # These five are JSON text.
    candidates: str = ""  # the skills that the router could choose from
    params: str = ""
    raw_params: str = ""  # the params as the model wrote them
    result: str = ""
    requested: str = ""  # [[call id, skill], ...] that a model's reply asked for
    call_id: str = ""  # the model's id for this call, as listed in another span's `requested`
    next_action: str = ""  # one of ACTIONS: what the agent decided to do next
    next_skill: str = ""
    next_text: str = ""

    model: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    external_ms: float | None = None  # time spent waiting for other systems

    user_id: str = ""
    session_id: str = ""
    permission: str = ""  # the end user's permission level
    channel: str = ""
    environment: str = ""

    # JSON objects: whatever no field above holds, and what OpenTelemetry says about the sender.
    attributes: str = ""
    resource: str = ""

    stored_ns: int = 0  # set by the consumer; of a span's copies, the copy stored first is kept

    # Digests of this span's masked values, by which masking finds them in the trace's other spans.
    fingerprints: str = ""
    # A checksum of the fingerprints that masking has already looked for in this span, to avoid a second look.
    searched_for: int = 0

    agent: str = ""  # the agent's name, if this span gives it
    server: str = ""  # the MCP server that ran the call, or BUILT_IN_SERVER
    service: str = ""  # the sending process; a call with no named agent counts under this name
    trigger: str = ""  # one of TRIGGERS: who chose the skill, if the sender says so

    provider: str = ""  # who served the model
    response_id: str = ""  # the provider's id, which shows when two spans report one model call
    usage_details: str = ""  # JSON of `price_book.UsageDetails`; most model calls have none
    # These two are JSON text from a model call's messages.
    requested_params: str = ""  # the params of each call in `requested`
    tool_results: str = ""  # the `AnsweredCall`s that the model was given since its last reply

    # The version of the formats that read this span. Reprocessing reads older spans again.
    reader_version: int = 0

    @property
    def end_us(self) -> int:
        return self.start_us + round((self.duration_ms or 0) * 1000)


decode_requested = msgspec.json.Decoder(list[tuple[str, str]]).decode  # `Span.requested`: (call id, skill)


class AnsweredCall(msgspec.Struct, array_like=True, gc=False):
    """A call and its result, as a model was shown them. It is stored by position, in `Span.tool_results`."""

    failed: bool
    call_id: str
    name: str
    params: msgspec.Raw
    result: msgspec.Raw
    error_class: str = ""
    error_code: str = ""
    error_message: str = ""


_HANDOFF = re.compile(r"hand_?off(?:_to_agent| to .+)?|transfer_to_agent|Handoff-transfer_to_.+")
_TRANSFER = re.compile(r"(?:transfer|hand_?off)_(?:back_)?to_(.+)")
# The stored results of the hand-offs of LangGraph, AutoGen, Microsoft's Agent Framework and openai-agents.
_TRANSFERRED = re.compile(
    r'"(?:Successfully transferred (?:back )?to |Transferred to .{1,99}, adopting|Handoff to )|{"assistant":'
)


def is_handoff(tool: str, params: str = "", result: str = "") -> bool:
    """Whether a tool is a framework's own for passing the conversation to another agent.

    It takes nothing but an agent's name, which tells it from a call centre's or a bank's skill of that name.
    """
    if _HANDOFF.fullmatch(tool):
        return params[:2] != '{"' or "agent" in params
    return params in ("", "{}") and bool(_TRANSFER.fullmatch(tool) and _TRANSFERRED.match(result))


def is_transfer(tool: str, agents: Iterable[str]) -> bool:
    """`transfer_to_billing` is a hand-off if an agent is named billing. `transfer_to_savings` is a skill."""
    return (match := _TRANSFER.fullmatch(tool)) is not None and plain_name(match[1]) in map(
        plain_name, agents
    )


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Frameworks rewrite names for the model, so that "Search the web" becomes `search_the_web`."""
    return "".join(filter(str.isalnum, name.lower()))


def split_mcp_name(name: str) -> tuple[str, str]:
    """Return the server and the tool of `mcp__SERVER__TOOL`. Both are "" for a name without that prefix."""
    server, _, tool = name.removeprefix(MCP_PREFIX).partition("__")
    return (server, tool) if name.startswith(MCP_PREFIX) else ("", "")


def is_gateways(span: Span) -> bool:
    """Whether `skillops-sdk gateway` recorded the span."""
    return span.source == "event" and f'"{GATEWAY_TOOL_KEY}"' in span.attributes


def start_order(span: Span) -> tuple[int, float, str]:
    # Some runtimes round to milliseconds: of two spans that start together, the shorter came first.
    return span.start_us, span.duration_ms or 0, span.span_id


class SpanTree:
    """A trace's spans without duplicates. A span is a root if its parent is missing or it is in a cycle."""

    def __init__(self, spans: Iterable[Span]) -> None:
        by_id: dict[str, Span] = {}
        for span in spans:
            earlier_copy = by_id.get(span.span_id)
            if earlier_copy is None or span.stored_ns < earlier_copy.stored_ns:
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
        self.top_down = self._walk()  # every span, each parent before its children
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
        for span in reversed(self.in_start_order):
            if span.span_id in self.parents:
                children.setdefault(span.parent_span_id, []).append(span)
            else:
                stack.append(span)
        order = []
        while stack:
            span = stack.pop()
            order.append(span)
            stack += children.get(span.span_id, ())
        return order

    def _cut_cycles(self) -> None:
        visited_ids = {span.span_id for span in self.top_down}
        for span_id in self.by_id:
            path = []
            while span_id not in visited_ids:
                visited_ids.add(span_id)
                path.append(span_id)
                span_id = self.parents[span_id].span_id
            if span_id in path:
                for member in path[path.index(span_id) :]:
                    del self.parents[member]
