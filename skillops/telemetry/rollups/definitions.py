"""The five rollups, with the SQL for their dimensions and measures. `rows.Call` explains the columns read."""

from skillops.telemetry.rollups import latency
from skillops.telemetry.rollups.rollup import Rollup
from skillops.telemetry.scope import DIMENSIONS

FILTERS = {name: name for name in DIMENSIONS}
_TIMED = "duration_ms IS NOT NULL"
_MS = "assumeNotNull(duration_ms)"
_HISTOGRAM = f"sumMapIf([{latency.bin_sql(_MS)}], [toUInt32(1)], {_TIMED})"

SKILLS = Rollup(
    table="skill_hours",
    source="calls",
    dimensions=FILTERS | {"trigger": "trigger"},
    measures={
        "calls": "count()",
        "succeeded": "countIf(status = 'success')",
        "failed": "countIf(status = 'failed')",
        "cancelled": "countIf(status = 'cancelled')",
        "failed_param": "countIf(error_class = 'param')",
        "failed_permission": "countIf(error_class = 'permission')",
        "failed_business": "countIf(error_class = 'business')",
        "failed_system": "countIf(error_class = 'system')",
        "passed_up": "countIf(failed_below != '')",
        "first_attempts": "countIf(fallback = '')",
        "direct": "countIf(outcome = 'direct')",
        "rescued_by_retry": "countIf(outcome = 'retry')",
        "rescued_by_alternate": "countIf(outcome = 'alternate')",
        "lost": "countIf(outcome = 'lost')",
        "unrescued": "countIf(outcome = 'failed')",
        "cancelled_first_attempts": "countIf(outcome = 'cancelled')",
        "inferred_retries": "countIf(fallback_inferred AND outcome IN ('retry', 'lost'))",
        "handoffs": "countIf(next_action = 'handoff')",
        "timed": "count(duration_ms)",
        "total_ms": "sum(ifNull(duration_ms, 0))",
        "min_ms": "min(ifNull(duration_ms, inf))",
        "max_ms": "max(ifNull(duration_ms, 0))",
        "model_ms": f"sumIf(model_ms, {_TIMED})",
        "external_ms": f"sumIf(ifNull(external_ms, 0), {_TIMED})",
        "nested_ms": f"sumIf(nested_ms, {_TIMED})",
        "own_ms": f"sumIf(greatest(0, {_MS} - model_ms - nested_ms - ifNull(external_ms, 0)), {_TIMED})",
        "input_tokens": "sum(input_tokens)",
        "output_tokens": "sum(output_tokens)",
        "cached_input_tokens": "sum(cached_input_tokens)",
        "cost": "sum(cost_usd)",
        "priced": "sum(priced)",
        "unpriced": "sum(unpriced)",
        "routing_cost": "sum(routing_cost_usd)",
        "routing_priced": "sum(routing_priced)",
        "routing_unpriced": "sum(routing_unpriced)",
        "with_result": "countIf(result_bytes > 0)",
        "result_bytes": "sum(result_bytes)",
        "max_result_bytes": "max(result_bytes)",
        "with_params": "countIf(has_params)",
        "with_context": "countIf(has_context)",
        "with_user": "countIf(user_id != '')",
        "latency_bins": f"{_HISTOGRAM}.1",
        "latency_counts": f"{_HISTOGRAM}.2",
    },
    merge_sql={
        "min_ms": "min(min_ms)",
        "max_ms": "max(max_ms)",
        "max_result_bytes": "max(max_result_bytes)",
        "latency_bins": "sumMap(latency_bins, latency_counts).1",
        "latency_counts": "sumMap(latency_bins, latency_counts).2",
    },
)


def _cost_measures(shared_by: str, cost: str, tokens_in: str, tokens_out: str, reason: str) -> dict[str, str]:
    """Return SQL for each of `CostSums`. A model call is split equally among `shared_by` calls."""
    shares = {
        "cost": f"ifNull({cost}, 0)",
        "priced": f"{cost} IS NOT NULL",
        "unpriced": f"{cost} IS NULL",
        "uncertain": f"{reason} != ''",
        "unmetered": f"{cost} IS NULL AND {tokens_in} IS NULL AND {tokens_out} IS NULL",
        "input_tokens": f"ifNull({tokens_in}, 0)",
        "output_tokens": f"ifNull({tokens_out}, 0)",
    }
    return {name: f"sum(({sql}) / {shared_by})" for name, sql in shares.items()}


# The JSON in `Call.spent`: model, purpose, calls that share it, cost, input tokens, output tokens and why
# the cost is uncertain. The last is usually absent, and then reads as "".
_SPENT_TYPE = (
    "Array(Tuple(String, String, UInt32, Nullable(Float64), Nullable(UInt64), Nullable(UInt64), String))"
)

SKILL_COSTS = Rollup(  # model calls inside a skill, and those that chose it
    table="skill_cost_hours",
    source="calls",
    dimensions={**FILTERS, "model": "share.1", "purpose": "share.2", "uncertain_reason": "share.7"},
    measures=_cost_measures("share.3", "share.4", "share.5", "share.6", "share.7"),
    skip_if="deleted OR spent = ''",
    array_join=f"LEFT ARRAY JOIN JSONExtract(spent, '{_SPENT_TYPE}') AS share",
)

ANSWERING_COSTS = Rollup(  # model calls that are not inside a skill and chose none
    table="answering_cost_hours",
    source="charges",  # the table of model calls
    dimensions={"skill": "''", "uncertain_reason": "uncertain"}
    | {name: name for name in ("environment", "channel", "agent", "model", "purpose")},
    measures=_cost_measures("1", "cost_usd", "input_tokens", "output_tokens", "uncertain"),
    skip_if="deleted OR purpose != 'answering'",
)

ERRORS = Rollup(
    table="error_hours",
    source="calls",
    dimensions=FILTERS | {name: name for name in ("error_class", "error_group", "failed_below")},
    measures={"failed": "count()", "first_us": "min(start_us)", "last_us": "max(start_us)"},
    merge_sql={"first_us": "min(first_us)", "last_us": "max(last_us)"},
    skip_if="deleted OR status != 'failed'",
)

# For each kind of lineage edge, the column of `calls` that names its source skill. A "failure" edge is never
# drawn: it runs from the skill where a failure started to each caller that failed because of it.
EDGE_SOURCES = {
    "calls": "called_by",
    "then": "came_after",
    "fallback": "stood_in_for",
    "failure": "failed_below",
}

EDGES = Rollup(
    table="edge_hours",
    source="calls",
    array_join=f"ARRAY JOIN {list(EDGE_SOURCES)} AS edge_kind, "
    f"[{', '.join(EDGE_SOURCES.values())}] AS edge_source",
    skip_if="deleted OR edge_source = ''",
    dimensions=FILTERS | {"kind": "edge_kind", "source": "edge_source"},
    measures={
        "calls": "count()",
        "failed": "countIf(status = 'failed')",
        "reached": "countIf(reached_caller AND edge_kind = 'calls')",
    },
)

ALL = [SKILLS, ERRORS, SKILL_COSTS, ANSWERING_COSTS, EDGES]
