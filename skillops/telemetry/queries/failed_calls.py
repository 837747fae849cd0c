"""A scope's failed calls: by error group, by the skill where they started, and the latest ones.

`ERRORS.select` reads the error rollup, as a table `cells` in which `at_us` is the start of a row's hour.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from skillops.core.times import HOUR, MINUTE, SECOND
from skillops.storage.clickhouse import client
from skillops.telemetry.rollups import busy_hours
from skillops.telemetry.rollups.definitions import ERRORS
from skillops.telemetry.scope import Scope

MAX_GROUPS = 1000
MESSAGE_LENGTH = 500


class FailedCall(NamedTuple):
    """A failed call without its params and result, which may be large."""

    trace_id: str
    span_id: str
    start_us: int
    skill: str
    version: str
    duration_ms: float | None
    error_class: str
    error_group: str
    error_code: str
    outcome: str  # how a first attempt and its fallbacks ended; see `Call.outcome`
    fallback: str  # "retry" or "alternate", or empty on a first attempt
    failed_below: str  # the nested skill in which the failure started, if any
    error_message: str


@dataclass
class ErrorGroup:
    error_class: str
    error_group: str
    failed: int
    first_us: int
    last_us: int
    failed_below: list[str]  # the nested skills in which these failures started
    example: FailedCall | None = None  # None only if the call changed between the two reads


class Origin(NamedTuple):
    failed_below: str  # the nested skill in which the failures started, or "" for the skill itself
    failed: int


def groups(scope: Scope, limit: int = MAX_GROUPS) -> list[ErrorGroup]:
    """Return the error groups, the most frequent first, each with its latest call as the example."""
    names = ["error_class", "error_group", "failed_below", "failed", "first_us", "last_us"]
    sql = """
        SELECT error_class, error_group, sum(failed) AS total, min(first_us), max(last_us),
            arraySort(groupUniqArrayIf(failed_below, failed_below != ''))
        FROM cells GROUP BY error_class, error_group
        ORDER BY total DESC, error_class, error_group LIMIT %(limit)s
    """
    if error_groups := [ErrorGroup(*row) for row in ERRORS.select(scope, names, sql, limit=limit)]:
        at_last_failures = f"start_us IN {[group.last_us for group in error_groups]}"
        calls = _read(scope, at_last_failures, "1 BY error_class, error_group")
        examples = {(call.error_class, call.error_group): call for call in calls}
        for group in error_groups:
            group.example = examples.get((group.error_class, group.error_group))
    return error_groups


def origins(scope: Scope) -> list[Origin]:
    """Count failures by the nested skill in which they started, the most frequent first."""
    sql = "SELECT failed_below, sum(failed) FROM cells GROUP BY failed_below"
    rows = map(Origin._make, ERRORS.select(scope, ["failed_below", "failed"], sql))
    return sorted(rows, key=lambda origin: (-origin.failed, origin.failed_below))


def latest(scope: Scope, limit: int) -> list[FailedCall]:
    """Return the newest failed calls. The rollup says which hours to read, to avoid scanning the period."""
    sql = "SELECT at_us, sum(failed), max(last_us) FROM cells GROUP BY at_us ORDER BY at_us DESC LIMIT %(n)s"
    if not (hours := ERRORS.select(scope, ["failed", "last_us"], sql, n=limit)):
        return []
    newest_us = hours[0][2]
    # A busy hour takes seconds to read, so first try its last moments, which usually hold enough failures.
    if newest_us // HOUR in busy_hours.with_minutes(scope.project_id):
        for lookback_us in (10 * SECOND, 5 * MINUTE):
            if len(calls := _read(scope, f"start_us >= {newest_us - lookback_us}", limit)) == limit:
                return calls
    hours_needed = 1 + sum(so_far < limit for so_far in accumulate(failed for _, failed, _ in hours))
    in_hours = client.in_ranges("start_us", [(at_us, at_us + HOUR) for at_us, *_ in hours[:hours_needed]])
    return _read(scope, in_hours, limit)


def _read(scope: Scope, time_condition: str, limit: int | str) -> list[FailedCall]:
    """The newest failed calls that meet the condition. `limit` is what follows LIMIT in the SQL."""
    sql = f"""
        SELECT {", ".join(FailedCall._fields[:-1])}, leftUTF8(error_message, {MESSAGE_LENGTH})
        FROM calls FINAL
        PREWHERE project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s AND ({time_condition})
        WHERE NOT deleted AND status = 'failed' {scope.filter_sql}
        ORDER BY start_us DESC, trace_id, span_id LIMIT {limit}
    """
    return [FailedCall(*row) for row in client.select(scope.project_id, sql, scope.query_values)]
