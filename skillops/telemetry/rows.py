"""The rows that trace assembly derives from spans. A field's name is its column's name in ClickHouse."""

import msgspec

from skillops.telemetry.spans import Span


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


class Call(DerivedRow, gc=False):
    """One attempt to run a skill."""

    skill: str = ""
    version: str = ""
    parent_span_id: str = ""
    duration_ms: float | None = None
    permission: str = ""

    status: str = "success"
    error_class: str = ""
    error_code: str = ""
    error_message: str = ""
    error_group: str = ""  # the message without its ids and numbers
    retryable: bool | None = None

    context: str = ""
    confidence: float | None = None
    confirmed: bool | None = None
    candidates: str = ""
    params: str = ""
    raw_params: str = ""
    result: str = ""
    next_action: str = ""
    next_skill: str = ""
    next_text: str = ""
    chosen_by: str = ""  # the span of the model call or routing decision

    fallback: str = ""
    fallback_of: str = ""
    # Set on a fallback and its first attempt if the sender did not link them, and only their order did.
    fallback_inferred: bool = False
    # How a first attempt ended: direct, retry or alternate (rescued by one), lost (despite a
    # fallback), failed (with no fallback), or paused or cancelled (itself or its last fallback).
    # Empty on a fallback.
    outcome: str = ""

    # Skill names: the sources of the lineage edges that end at this call.
    called_by: str = ""
    came_after: str = ""  # the previous step; empty on a fallback
    stood_in_for: str = ""  # the failed skill, if this call is its alternate
    failed_below: str = ""  # the deepest nested skill whose failure made this call fail
    reached_caller: bool = False  # this call's failure made `called_by` fail too

    model_ms: float = 0
    nested_ms: float = 0
    external_ms: float | None = None

    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cost_usd: float = 0
    priced: int = 0  # model calls inside the skill with a known cost
    unpriced: int = 0
    routing_cost_usd: float = 0
    # A model call that chose two calls counts as a half in each.
    routing_priced: float = 0
    routing_unpriced: float = 0
    # JSON list of those model calls: [model, purpose, calls that share it, cost, input and output tokens].
    spent: str = ""

    attributes: str = ""


class ModelCall(DerivedRow, gc=False):
    """One request to a language model. It is counted once, even if several spans report it."""

    model: str = ""
    purpose: str = "answering"  # or "inside" a skill, or "routing"
    skills: str = ""  # JSON list of the skills that share its cost equally
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cost_usd: float | None = None


class TraceSummary(DerivedRow, gc=False):
    """A trace's request, reply and totals. Its span id and start are those of the trace's first span."""

    duration_ms: float | None = None
    span_count: int = 0
    calls: int = 0
    failed: int = 0
    request: str = ""
    reply: str = ""


class FindingRow(DerivedRow, gc=False):
    """A call that has findings, or a side effect that another trace of its session may repeat."""

    skill: str = ""
    version: str = ""
    kinds: list[str] = []
    figures: list[str] = []  # a JSON object for each kind, with the values for its message
    effect: int = 0  # a digest of the skill and its params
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
