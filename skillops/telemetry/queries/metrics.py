"""Call metrics. Each is defined once, in `Stats`, from counts that can be added up."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any

from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.telemetry.rollups import latency
from skillops.telemetry.rollups.definitions import SKILLS
from skillops.telemetry.scope import Scope


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def known_cost(cost: float, priced: float, unpriced: float) -> float | None:
    """Return the cost, or None if no model call had a price: an unknown cost must not show as free."""
    return None if unpriced and not priced else cost


def whole_model_calls(shares: float) -> int:
    """Round a count of model calls up: one that chose several skills is shared by them."""
    return math.ceil(round(shares, 6))


@dataclass
class Stats:
    """Sums over a set of calls. `rollups.definitions.SKILLS` has the SQL for each."""

    calls: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    failed_param: int = 0
    failed_permission: int = 0
    failed_business: int = 0
    failed_system: int = 0
    passed_up: int = 0  # failed because a nested skill did
    # Calls that are not fallbacks. The six counts after this one divide them by `Call.outcome`.
    first_attempts: int = 0
    direct: int = 0  # succeeded without a fallback
    rescued_by_retry: int = 0
    rescued_by_alternate: int = 0
    lost: int = 0  # the fallback failed too
    unrescued: int = 0  # failed with no fallback
    cancelled_first_attempts: int = 0
    inferred_retries: int = 0  # retries that the sender did not mark, recognised by their order
    handoffs: int = 0
    timed: int = 0  # calls with a duration
    total_ms: float = 0
    min_ms: float = math.inf
    max_ms: float = 0
    model_ms: float = 0  # this and the next three divide `total_ms`: in model calls
    external_ms: float = 0  # waiting for other systems
    nested_ms: float = 0  # in nested calls
    own_ms: float = 0  # in the skill's own code
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cost: float = 0  # dollars, for the model calls inside the skill
    priced: int = 0  # model calls inside the skill with a known cost
    unpriced: int = 0  # model calls inside the skill with an unknown cost
    routing_cost: float = 0  # dollars, for the model calls that chose the skill
    routing_priced: float = 0  # the choosing model calls with a known cost; a shared one is a fraction
    routing_unpriced: float = 0  # the choosing model calls with an unknown cost
    with_result: int = 0  # each `with_` field counts the calls that carry that value
    result_bytes: int = 0
    max_result_bytes: int = 0
    with_params: int = 0
    with_context: int = 0
    with_user: int = 0
    histogram: dict[int, int] = field(default_factory=dict)  # calls by latency bin

    @property
    def finished(self) -> int:
        return self.succeeded + self.failed

    @property
    def paused(self) -> int:
        return self.calls - self.finished - self.cancelled

    @property
    def faults(self) -> int:
        """Failures other than business ones, such as "out of stock", which are a skill's normal answers."""
        return self.failed - self.failed_business

    @property
    def finished_excluding_business(self) -> int:
        return self.succeeded + self.faults

    @property
    def failed_unknown(self) -> int:
        return self.faults - self.failed_param - self.failed_permission - self.failed_system

    @property
    def success_rate(self) -> float | None:
        return ratio(self.succeeded, self.finished)

    @property
    def success_rate_excluding_business(self) -> float | None:
        return ratio(self.succeeded, self.finished_excluding_business)

    @property
    def system_error_rate(self) -> float | None:
        return ratio(self.failed_system, self.finished)

    @property
    def fallbacks(self) -> int:
        return self.rescued_by_retry + self.rescued_by_alternate + self.lost

    @property
    def fallback_rate(self) -> float | None:
        return ratio(self.fallbacks, self.first_attempts)

    @property
    def finished_first_attempts(self) -> int:
        return self.direct + self.fallbacks + self.unrescued

    @property
    def paused_first_attempts(self) -> int:
        return self.first_attempts - self.finished_first_attempts - self.cancelled_first_attempts

    @property
    def direct_rate(self) -> float | None:
        return ratio(self.direct, self.finished_first_attempts)

    @property
    def served_rate(self) -> float | None:
        """The share of first attempts that succeeded in the end, with or without a fallback."""
        return ratio(self.direct + self.fallbacks - self.lost, self.finished_first_attempts)

    @property
    def handoff_rate(self) -> float | None:
        return ratio(self.handoffs, self.calls)

    @property
    def avg_ms(self) -> float | None:
        return ratio(self.total_ms, self.timed)

    @property
    def p50_ms(self) -> float | None:
        return self.percentile(50)

    @property
    def p95_ms(self) -> float | None:
        return self.percentile(95)

    @property
    def p99_ms(self) -> float | None:
        return self.percentile(99)

    def percentile(self, percent: int) -> float | None:
        if not (count := sum(self.histogram.values())):
            return None
        rank = latency.nearest_rank(percent, count)
        # The slowest and the fastest are known exactly, and the rest only by their histogram bins.
        if rank == count:
            return self.max_ms
        if rank == 1:
            return self.min_ms
        return min(max(float(f"{latency.at_rank(self.histogram, rank):.4g}"), self.min_ms), self.max_ms)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost_usd(self) -> float | None:
        return known_cost(self.cost, self.priced, self.unpriced)

    @property
    def routing_cost_usd(self) -> float | None:
        return known_cost(self.routing_cost, self.routing_priced, self.routing_unpriced)

    @property
    def unpriced_calls(self) -> int:
        return whole_model_calls(self.unpriced + self.routing_unpriced)

    @property
    def total_cost_usd(self) -> float | None:
        priced = self.priced + self.routing_priced
        return known_cost(self.cost + self.routing_cost, priced, self.unpriced_calls)

    @property
    def cost_per_call_usd(self) -> float | None:
        priced_calls = self.priced + self.routing_priced
        return ratio(self.cost + self.routing_cost, self.calls) if priced_calls else None

    @property
    def avg_result_bytes(self) -> float | None:
        return ratio(self.result_bytes, self.with_result)


COUNTS = [member.name for member in fields(Stats) if member.name != "histogram"]
# The counts that a page's tiles need. Each count in a query costs about 1 ms to plan and 1 ms to read.
HEADLINE_COUNTS = (
    *("calls", "succeeded", "failed", "cancelled", "failed_business", "timed", "min_ms", "max_ms"),
    *("first_attempts", "rescued_by_retry", "rescued_by_alternate", "lost"),
    *("cost", "priced", "unpriced", "routing_cost", "routing_priced", "routing_unpriced"),
)
BUCKET_SQL = "roundDown(at_us, CAST(%(starts)s, 'Array(Int64)'))"  # the chart bucket of a rollup's row
AGGREGATES = dict.fromkeys(COUNTS, sum) | {"min_ms": min, "max_ms": max, "max_result_bytes": max}


def combine(parts: Iterable[Stats]) -> Stats:
    parts = [Stats(), *parts]
    histogram: Counter[int] = Counter()
    for part in parts:
        histogram.update(part.histogram)
    totals: dict[str, Any] = {name: AGGREGATES[name](map(attrgetter(name), parts)) for name in COUNTS}
    return Stats(**totals, histogram=histogram)


def grouped(
    scope: Scope,
    by: Sequence[str] = (),
    *,
    starts: Sequence[int] = (),
    counts: Sequence[str] = COUNTS,
    percentiles: bool = True,
) -> dict[tuple[Any, ...], Stats]:
    """Return stats for each group. A key is the values of `by`, then the bucket's start if `starts` is given.

    Only `counts` are read; the other fields of each `Stats` keep their defaults.
    """
    names = [*by, *counts, *(["latency_bins", "latency_counts"] if percentiles else [])]
    cells = SKILLS.cells(scope, names, by_minute=any(start % HOUR for start in starts))
    keys = [*by, *([BUCKET_SQL] if starts else [])]
    sums = [f"{AGGREGATES[name].__name__}({name})" for name in counts]
    # Summing maps is three times as fast as summing pairs of arrays.
    histogram = "sumMap(mapFromArrays(latency_bins, latency_counts))" if percentiles else "NULL"
    grouping = f"GROUP BY {', '.join(keys)}" if keys else "HAVING count() > 0"
    sql = f"SELECT {', '.join([histogram, *keys, *sums])} FROM {cells} {grouping}"
    values = scope.filters | {"starts": list(starts)}
    stats_by_key = {}
    for bins, *row in client.select(scope.project_id, sql, values, query_settings=client.FEW_ROWS):
        key, totals = tuple(row[: len(keys)]), row[len(keys) :]
        stats_by_key[key] = Stats(**dict(zip(counts, totals, strict=True)), histogram=bins or {})
    return stats_by_key


def calls_by(scope: Scope, dimension: str) -> dict[str, int]:
    """The number of calls for each value of the dimension, in the order of the values."""
    groups = grouped(scope, [dimension], counts=["calls"], percentiles=False)
    return dict(sorted((value, stats.calls) for (value,), stats in groups.items()))


def total(scope: Scope, counts: Sequence[str] = COUNTS) -> Stats:
    return grouped(scope, counts=counts).get((), Stats())


def by_skill(scope: Scope, counts: Sequence[str] = COUNTS) -> dict[str, Stats]:
    return {skill: stats for (skill,), stats in grouped(scope, ["skill"], counts=counts).items()}


def by_version(scope: Scope) -> dict[str, Stats]:
    return most_called_first({version: stats for (version,), stats in grouped(scope, ["version"]).items()})


def splits(scope: Scope, dimensions: Sequence[str]) -> dict[str, dict[str, Stats]]:
    """For each of the dimensions that has several values, the stats of each value, the most called first."""
    groups = grouped(scope, dimensions, counts=["calls"], percentiles=False)
    return {
        name: most_called_first({value: stats for (value,), stats in grouped(scope, [name]).items()})
        for index, name in enumerate(dimensions)
        if len({key[index] for key in groups}) > 1
    }


def most_called_first(stats: Mapping[str, Stats]) -> dict[str, Stats]:
    return dict(sorted(stats.items(), key=lambda item: (-item[1].calls, item[0])))


def last_hour_us(scope: Scope) -> int | None:
    """When the last hour with a matching call began, in microseconds."""
    return SKILLS.select(scope, ["calls"], "SELECT maxOrNull(at_us) FROM cells")[0][0]
