"""The rows that trace assembly derives from spans. A field's name is its column's name in ClickHouse."""

import msgspec

from skillops.telemetry.spans import Span

SERVED = "served"  # the `report` of a call whose trace has its server's or gateway's span already


class DerivedRow(msgspec.Struct, gc=False):
    """Of two rows with one key, the higher `revision` is kept. A `deleted` row is a tombstone."""

    trace_id: str
    span_id: str
    start_us: int
    revision: int = 0
    deleted: bool = False
    user_id: str = ""
    session_id: str = ""
    channel: str = ""
    environment: str = ""
    agent: str = ""


class Call(DerivedRow, gc=False):
    """One attempt to run a skill."""

    skill: str = ""
    version: str = ""
    server: str = ""
    trigger: str = ""  # one of `spans.TRIGGERS`, or empty if the sender does not say
    parent_span_id: str = ""
    duration_ms: float | None = None
    permission: str = ""  # the end user's permission level

    status: str = "success"
    error_class: str = ""
    error_code: str = ""
    error_message: str = ""
    error_group: str = ""  # the message without its ids and numbers
    retryable: bool | None = None

    context: str = ""  # the end user's request
    confidence: float | None = None  # the router's, from 0 to 1
    confirmed: bool | None = None  # whether the end user confirmed the call
    candidates: str = ""  # JSON: the skills that the router could choose from
    params: str = ""
    raw_params: str = ""  # the params as the model wrote them
    result: str = ""
    next_action: str = ""  # this and the next two are the agent's next decision; see `spans.ACTIONS`
    next_skill: str = ""
    next_text: str = ""
    chosen_by: str = ""  # the span of the model call or routing decision
    shown: str = ""  # the digest of the observed definition that `chosen_by` was offered for this tool

    fallback: str = ""  # one of `spans.FALLBACKS`, or empty on a first attempt
    fallback_of: str = ""  # the span id of the failed call
    # True on a fallback and its first attempt if they were linked by their order, and not by the sender.
    fallback_inferred: bool = False
    # How a first attempt ended: "direct" (it succeeded), "retry" or "alternate" (that fallback rescued it),
    # "lost" (its fallbacks failed too), "failed" (it had no fallback), or "paused" or "cancelled" (the
    # status of its last attempt). Empty on a fallback.
    outcome: str = ""

    # Skill names: the sources of the lineage edges that end at this call.
    called_by: str = ""
    came_after: str = ""  # the skill called just before; empty on a fallback
    stood_in_for: str = ""  # the failed skill, if this call is its alternate
    failed_below: str = ""  # the deepest nested skill whose failure made this call fail
    reached_caller: bool = False  # this call's failure made `called_by` fail too

    model_ms: float = 0  # time in model calls inside the skill
    nested_ms: float = 0  # time in nested calls
    external_ms: float | None = None  # time spent waiting for other systems, as the sender reports it

    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cost_usd: float = 0  # of the model calls inside the skill, as are the model and the tokens
    priced: int = 0  # model calls inside the skill with a known cost
    unpriced: int = 0  # model calls inside the skill with an unknown cost
    routing_cost_usd: float = 0
    # Counts of the model calls that chose this call. A model call that chose two calls counts as a half.
    routing_priced: float = 0
    routing_unpriced: float = 0
    # JSON, for each inside or routing model call: [model, purpose, calls sharing it, cost, tokens in, out],
    # followed by the reason if its cost is uncertain.
    spent: str = ""

    attributes: str = ""

    # By these two, a gateway's span in another trace is paired with the call. See `queries.call_reports`.
    tool: str = ""  # the name that the client used, if it is not `skill`
    report: str = ""  # SERVED, or a `Report` as JSON, or empty if the fields above say it all


class ModelCall(DerivedRow, gc=False):
    """One request to a language model. It is counted once, even if several spans report it."""

    model: str = ""
    purpose: str = "answering"  # or "inside" a skill, or "routing"
    skills: str = ""  # JSON list of the skills that share its cost equally
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cost_usd: float | None = None
    # Why the cost may be wrong: "tokens" (the total holds tokens of no known kind), "tier" (the service tier
    # has no price) or "provider" (the provider has no price, so the model's maker's was used). Else empty.
    uncertain: str = ""
    # Digests by which another trace's report of this model call is found. See `repeated_model_calls`.
    response_key: int = 0
    usage_key: int = 0
    reporter_key: int = 0


class TraceSummary(DerivedRow, gc=False):
    """A trace's request, reply and totals. Its span id and start are those of the trace's first span."""

    duration_ms: float | None = None
    span_count: int = 0
    calls: int = 0
    failed: int = 0  # failed calls
    request: str = ""
    reply: str = ""
    # "logs" or "spans" if a coding agent's trace has only those, so that another trace may hold the rest.
    signal: str = ""
    # All that it reports counts in another trace, so lists omit it: that of the agent's logs, or the one
    # that `paired` names.
    is_repeat: bool = False
    # JSON: by span id, the [trace id, span id] of the agent's or the gateway's span of the same call.
    paired: str = ""


class FindingRow(DerivedRow, gc=False):
    """A call that has findings, or a side effect that another trace of its session may repeat."""

    skill: str = ""
    version: str = ""
    server: str = ""
    kinds: list[str] = []
    figures: list[str] = []  # a JSON object for each kind, with the values for its message
    effect: int = 0  # identifies the side effect: a digest of the skill and its params, or 0 for none
    effect_key: int = 0  # a digest of the idempotency key


class TraceRows(msgspec.Struct):
    """All the rows derived from one or more traces."""

    calls: list[Call] = []
    model_calls: list[ModelCall] = []
    summaries: list[TraceSummary] = []
    findings: list[FindingRow] = []


TABLE_NAMES: dict[type[msgspec.Struct], str] = {
    Span: "spans",
    Call: "calls",
    ModelCall: "charges",
    TraceSummary: "turns",
    FindingRow: "findings",
}


def column_list(row_type: type[msgspec.Struct]) -> str:
    return ", ".join(row_type.__struct_fields__)
