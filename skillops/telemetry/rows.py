"""What settling derives from a trace's spans. Each type is a table; `revision` and `deleted` replace rows."""

import msgspec

from skillops.telemetry.spans import Span


class DerivedRow(msgspec.Struct, gc=False):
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
    # On a fallback and on its first attempt: no marker linked them, only their order.
    fallback_inferred: bool = False
    # How a first attempt ended: direct, retry or alternate (rescued by one), lost (despite a
    # fallback), failed (with no fallback), or paused or cancelled (itself or its last fallback).
    # Empty on a fallback.
    outcome: str = ""

    # The sources of the lineage edges that end here.
    called_by: str = ""
    came_after: str = ""  # empty on a fallback
    stood_in_for: str = ""
    failed_below: str = ""  # the deepest nested skill whose failure this one passed up
    reached_caller: bool = False  # this failure was passed up by `called_by`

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
    """One model call, counted once."""

    model: str = ""
    purpose: str = "answering"  # or "inside" a skill, or "routing"
    skills: str = ""  # JSON list of who shares it equally
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cost_usd: float | None = None


class TraceSummary(DerivedRow, gc=False):
    """A trace in brief, under its first span: what the user asked and what they were told."""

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
    figures: list[str] = []  # a JSON object for each kind, from which its message is worded
    effect: int = 0  # a digest of the skill and its params
    effect_key: int = 0  # a digest of the idempotency key


class TraceRows(msgspec.Struct):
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
