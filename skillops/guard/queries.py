"""The guard's ClickHouse queries: how a skill's two versions performed where its release governs.

Each end user has the same weight, however many calls they made. A trace with no user counts as one user.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from skillops.core.times import MINUTE
from skillops.storage.clickhouse import client
from skillops.telemetry.scope import Scope

SLOT_US = 5 * MINUTE  # outages are detected in time slots of this length

Measure = Literal["latency", "cost"]

_IN_PERIOD = "project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s AND NOT deleted"
_VERSIONS = "skill = %(skill)s AND version IN (%(candidate)s, %(stable)s, '')"
# 0 for the candidate, 1 for the stable version and 2 for no version, as in `Slice` and `Measurements`.
_SIDE = "multiIf(version = %(candidate)s, 0, version = '', 2, 1)"
_USER = "cityHash64(user_id, if(user_id = '', trace_id, ''))"

_FAULT = "status = 'failed' AND error_class != 'business'"
_BUSINESS = "status = 'failed' AND error_class = 'business'"
# Retries are left out: only failed requests have them, so they would count those requests twice.
_FINISHED = "fallback != 'retry' AND status IN ('success', 'failed')"
# The calls whose latency and cost are compared. Failures are left out, or fixing a version that fails at
# once would look like a slowdown. Cancelled calls are included, or a version that hangs would look fast.
_MEASURED = "fallback != 'retry' AND status IN ('success', 'cancelled')"
# A cost is unknown if a model call inside the skill has no price (`unpriced`), or if the routing call has no
# price and the skill made no priced model call of its own.
_MEASURES: dict[Measure, str] = {
    "latency": "duration_ms",
    "cost": "if(unpriced > 0 OR (routing_unpriced > 0 AND priced = 0), NULL, cost_usd + routing_cost_usd)",
}
_EXAMPLE_CONDITIONS: dict[str, str] = {
    "faults": _FAULT,
    "failures": "status = 'failed'",
    "cancelled": "status = 'cancelled'",
    **{str(measure): f"{_MEASURED} AND {value} > %(above)s" for measure, value in _MEASURES.items()},
}


class Tally(NamedTuple):
    """One version's counts, weighted by user: each of a user's n calls in the period counts as 1/n."""

    users: float = 0
    failed: float = 0  # faults; but if `slices` is given a `Threshold`, the calls that are too slow or costly
    user_minutes: int = 0  # not weighted: a user who calls in three slices counts as 3
    business: float = 0  # business failures

    @property
    def rate(self) -> float | None:
        return self.failed / self.users if self.users else None

    def with_business(self) -> "Tally":
        """The same users, with business failures counted as failed."""
        return Tally(self.users, self.failed + self.business, self.user_minutes)


class Slice(NamedTuple):
    """The tallies of one minute. A minute is split in two at any time when the release changed."""

    at_us: int
    candidate: Tally = Tally()
    stable: Tally = Tally()
    unversioned: Tally = Tally()


class Threshold(NamedTuple):
    """Makes `slices` count a call as failed when its latency or cost is over the value for its version."""

    measure: Measure
    candidate: float
    stable: float
    proportional: bool = False  # a call under the threshold counts as value / threshold of a failure


class Distribution(NamedTuple):
    """The distribution of latency in milliseconds, or of cost in dollars."""

    users: float = 0  # the users whose calls have a known value
    mean: float = 0
    p50: float = 0
    p95: float = 0
    p99: float = 0


class LatencyAndCost(NamedTuple):
    """Latency and cost of one version's successful and cancelled calls, weighted by user as in `Tally`."""

    users: float = 0
    priced: float = 0  # calls that made a model call with a known cost
    cancelled: float = 0
    cancelled_after_ms: float = 0  # the median duration of the cancelled calls
    latency: Distribution = Distribution()
    cost: Distribution = Distribution()


class Measurements(NamedTuple):
    candidate: LatencyAndCost = LatencyAndCost()
    stable: LatencyAndCost = LatencyAndCost()
    unversioned: LatencyAndCost = LatencyAndCost()


class LeftOut(NamedTuple):
    """One version's calls that the failure tests do not count, each under the first reason that applies."""

    other_environments: int = 0
    retries: int = 0
    paused: int = 0  # calls with the status `paused`, not calls during a rollout's pause
    cancelled: int = 0
    no_duration: int = 0  # these do count for failures, but not for latency
    unpriced: int = 0  # these do count for failures, but not for cost


def _governed(scope: Scope) -> str:
    return f"{_IN_PERIOD} AND {scope.environment_sql or 1}"


def total(tallies: Sequence[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def slices(
    scope: Scope, candidate: str, stable: str, splits: Sequence[int] = (), threshold: Threshold | None = None
) -> list[Slice]:
    """Return the scope's slices in time order. A slice is split at each of the times in `splits`."""
    values = scope.query_values | {"candidate": candidate, "stable": stable, "splits": [0, *splits]}
    is_counted, is_failed = _FINISHED, _FAULT
    if threshold:
        value, bound = _MEASURES[threshold.measure], "if(side = 0, %(candidate_max)s, %(stable_max)s)"
        is_counted = f"{_MEASURED} AND {value} IS NOT NULL"
        is_failed = f"least({value} / {bound}, 1)" if threshold.proportional else f"{value} > {bound}"
        values |= {"candidate_max": float(threshold.candidate), "stable_max": float(threshold.stable)}
    sql = f"""
        SELECT at_us, side, sum(user_calls / user_total), sum(faults / user_total), count(),
            sum(business / user_total)
        FROM (
            SELECT at_us, side, user_calls, faults, business,
                sum(user_calls) OVER (PARTITION BY user_key, side) AS user_total
            FROM (
                SELECT greatest(intDiv(start_us, {MINUTE}) * {MINUTE},
                        roundDown(start_us, CAST(%(splits)s, 'Array(Int64)'))) AS at_us,
                    {_SIDE} AS side, {_USER} AS user_key,
                    count() AS user_calls, sum({is_failed}) AS faults, countIf({_BUSINESS}) AS business
                FROM calls FINAL
                WHERE {_governed(scope)} AND {_VERSIONS} AND {is_counted}
                GROUP BY at_us, side, user_key
            )
        )
        GROUP BY at_us, side
    """
    rows = client.select(scope.project_id, sql, values)
    tallies_at: dict[int, list[Tally]] = {}
    for at_us, side, *counts in rows:
        tallies_at.setdefault(at_us, [Tally()] * 3)[side] = Tally(*counts)
    return [Slice(at_us, *tallies_at[at_us]) for at_us in sorted(tallies_at)]


def measurements(scope: Scope, candidate: str, stable: str) -> Measurements:
    distributions = ", ".join(
        f"""sumIf(weight, {name} IS NOT NULL), sum(weight * ifNull({name}, 0)),
            quantilesExactWeighted(0.5, 0.95, 0.99)({_rounded(name)}, whole_weight)"""
        for name in _MEASURES
    )
    sql = f"""
        WITH toUInt64(ceil(weight * 1e6)) AS whole_weight  -- a quantile takes no fractions
        SELECT side, sum(weight), sumIf(weight, is_priced), sumIf(weight, is_cancelled),
            quantileExactWeightedIf(0.5)({_rounded("latency")}, whole_weight, is_cancelled),
            {distributions}
        FROM (
            SELECT * EXCEPT user_key, 1 / count() OVER (PARTITION BY user_key, side) AS weight
            FROM (
                SELECT {_SIDE} AS side, {_USER} AS user_key,
                    priced + routing_priced > 0 AS is_priced, status = 'cancelled' AS is_cancelled,
                    {", ".join(f"{value} AS {name}" for name, value in _MEASURES.items())}
                FROM calls FINAL
                WHERE {_governed(scope)} AND {_VERSIONS} AND {_MEASURED}
            )
        )
        GROUP BY side
    """
    rows = client.select(
        scope.project_id, sql, scope.query_values | {"candidate": candidate, "stable": stable}
    )
    by_side = [LatencyAndCost()] * 3
    for side, users, priced, cancelled, after_ms, *columns in rows:
        latency, cost = _distribution(*columns[:3]), _distribution(*columns[3:])
        by_side[side] = LatencyAndCost(users, priced, cancelled, after_ms or 0, latency, cost)
    return Measurements(*by_side)


def _rounded(column: str) -> str:
    """SQL for a value cut to 13 significant bits, since an exact quantile keeps every distinct value."""
    return f"reinterpretAsFloat64(bitAnd(reinterpretAsUInt64({column}), {2**64 - 2**40}))"


def _distribution(users: float, weighted_sum: float, percentiles: Sequence[float]) -> Distribution:
    return Distribution(users, weighted_sum / users, *percentiles) if users else Distribution()


def left_out(scope: Scope) -> dict[str, LeftOut]:
    """Return the calls that the guard does not count, by version."""
    sql = f"""
        WITH {scope.environment_sql or 1} AS in_prod, in_prod AND fallback != 'retry' AS prod_non_retry
        SELECT version, countIf(NOT in_prod), countIf(in_prod AND NOT prod_non_retry),
            countIf(prod_non_retry AND status = 'paused'), countIf(prod_non_retry AND status = 'cancelled'),
            {", ".join(f"countIf(in_prod AND {_MEASURED} AND {sql} IS NULL)" for sql in _MEASURES.values())}
        FROM calls FINAL WHERE {_IN_PERIOD} AND skill = %(skill)s GROUP BY version
    """
    rows = client.select(scope.project_id, sql, scope.query_values)
    return {version: LeftOut(*counts) for version, *counts in rows}


def outages(scope: Scope, skills: Collection[str]) -> set[int]:
    """Return the slots in which at least a quarter of the users of `skills` had a system error.

    A slot is a time divided by SLOT_US. Errors passed up from a nested skill (`failed_below`) do not count,
    as the guarded skill may have caused them.
    """
    if not skills:
        return set()
    sql = f"""
        SELECT intDiv(start_us, {SLOT_US}) AS slot FROM calls FINAL
        WHERE {_governed(scope)} AND skill IN %(skills)s AND {_FINISHED} AND failed_below = ''
        GROUP BY slot
        HAVING uniqIf({_USER}, error_class = 'system') >= greatest(2, uniq({_USER}) / 4)
    """
    rows = client.select(scope.project_id, sql, scope.query_values | {"skills": list(skills)})
    return {slot for (slot,) in rows}


def slowdowns(scope: Scope, skills: Collection[str], reference: Scope, min_rise_ms: float) -> set[int]:
    """Return the slots in which a quarter of the calls to `skills` took twice their p95 in `reference`.

    A rise under `min_rise_ms` does not count, nor does time in nested skills, which may be the guarded skill.
    """
    if not skills:
        return set()
    is_timed = f"skill IN %(skills)s AND {_MEASURED} AND duration_ms IS NOT NULL"
    sql = f"""
        WITH duration_ms - nested_ms AS own_ms
        SELECT intDiv(start_us, {SLOT_US}) AS slot FROM calls FINAL
        JOIN (
            SELECT skill, quantileTDigest(0.95)(duration_ms - nested_ms) AS p95 FROM calls FINAL
            WHERE project = %(project)s AND start_us >= %(reference_start)s AND start_us < %(reference_end)s
                AND NOT deleted AND {scope.environment_sql or 1} AND {is_timed}
            GROUP BY skill
        ) AS reference USING skill
        WHERE {_governed(scope)} AND {is_timed}
        GROUP BY slot
        HAVING uniqIf({_USER}, own_ms > greatest(2 * p95, p95 + %(min_rise)s)) >= 2
            AND 4 * countIf(own_ms > greatest(2 * p95, p95 + %(min_rise)s)) >= count()
    """
    values = scope.query_values | {"skills": list(skills), "min_rise": min_rise_ms}
    values |= {"reference_start": reference.start_us, "reference_end": reference.end_us}
    rows = client.select(scope.project_id, sql, values)
    return {slot for (slot,) in rows}


def example_traces(scope: Scope, kind: str, limit: int, above: float = 0) -> list[str]:
    """Return the trace of each user's newest call of this kind, newest first.

    `kind` is a key of `_EXAMPLE_CONDITIONS`. For latency and cost, the call's value must exceed `above`.
    """
    sql = f"""
        SELECT argMax(trace_id, start_us) AS newest FROM calls FINAL
        WHERE {_governed(scope)} AND skill = %(skill)s AND version = %(version)s
            AND {_EXAMPLE_CONDITIONS[kind]}
        GROUP BY {_USER} ORDER BY max(start_us) DESC, newest LIMIT %(limit)s
    """
    rows = client.select(scope.project_id, sql, scope.query_values | {"limit": limit, "above": above})
    return list(dict.fromkeys(trace_id for (trace_id,) in rows))
