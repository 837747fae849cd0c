"""A scope's failed calls: by error group, by the skill where they started, and the latest ones."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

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
    outcome: str
    fallback: str
    failed_below: str
    error_message: str


@dataclass
class ErrorGroup:
    error_class: str
    error_group: str
    failed: int
    first_us: int
    last_us: int
    failed_below: list[str]
    example: FailedCall | None = None  # None only if the call changed between the two reads


class Origin(NamedTuple):
    failed_below: str  # empty for failures that started in the call itself
    failed: int


def groups(scope: Scope, limit: int = MAX_GROUPS) -> list[ErrorGroup]:
    """Return the error groups, the most frequent first, each with its latest call as the example."""
    cells, values = ERRORS.cells(
        scope, ["error_class", "error_group", "failed_below", "failed", "first_us", "last_us"]
    )
    rows = client.select(
        scope.project_id,
        f"""
        SELECT error_class, error_group, sum(failed) AS total, min(first_us), max(last_us),
            arraySort(groupUniqArrayIf(failed_below, failed_below != ''))
        FROM {cells} GROUP BY error_class, error_group
        ORDER BY total DESC, error_class, error_group LIMIT %(limit)s
        """,
        values | {"limit": limit},
    )
    found = [ErrorGroup(*row) for row in rows]
    if found:
        moments = {"moments": [group.last_us for group in found]}
        examples = {
            (call.error_class, call.error_group): call
            for call in _read(scope, "start_us IN %(moments)s", "1 BY error_class, error_group", moments)
        }
        for group in found:
            group.example = examples.get((group.error_class, group.error_group))
    return found


def origins(scope: Scope) -> list[Origin]:
    """Failures by the nested skill in which they started, the most frequent first."""
    cells, values = ERRORS.cells(scope, ["failed_below", "failed"])
    rows = client.select(
        scope.project_id,
        f"SELECT failed_below, sum(failed) AS total FROM {cells} "
        "GROUP BY failed_below ORDER BY total DESC, failed_below",
        values,
    )
    return [Origin(*row) for row in rows]


def latest(scope: Scope, limit: int) -> list[FailedCall]:
    """Return the newest failed calls. The rollup says which hours to read, to avoid scanning the period."""
    cells, values = ERRORS.cells(scope, ["failed", "last_us"])
    hours = client.select(
        scope.project_id,
        f"SELECT at_us, sum(failed), max(last_us) FROM {cells} "
        "GROUP BY at_us ORDER BY at_us DESC LIMIT %(limit)s",
        values | {"limit": limit},
    )
    if not hours:
        return []
    newest_us = hours[0][2]
    # A busy hour takes seconds to read, so first try its last moments, which usually hold enough failures.
    for back_us in (
        (10 * SECOND, 5 * MINUTE) if newest_us // HOUR in busy_hours.with_minutes(scope.project_id) else ()
    ):
        found = _read(scope, f"start_us >= {newest_us - back_us}", "%(limit)s", {"limit": limit})
        if len(found) == limit:
            return found
    hours_needed = 1 + sum(
        running_total < limit for running_total in accumulate(failed for _, failed, _ in hours)
    )
    within = client.in_ranges("start_us", [(at_us, at_us + HOUR) for at_us, *_ in hours[:hours_needed]])
    return _read(scope, within, "%(limit)s", {"limit": limit})


def _read(scope: Scope, time_condition: str, limit: str, values: dict[str, Any]) -> list[FailedCall]:
    rows = client.select(
        scope.project_id,
        f"""
        SELECT {", ".join(FailedCall._fields[:-1])}, leftUTF8(error_message, {MESSAGE_LENGTH})
        FROM calls FINAL
        PREWHERE project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s AND ({time_condition})
        WHERE NOT deleted AND status = 'failed' {scope.filter_sql}
        ORDER BY start_us DESC, trace_id, span_id LIMIT {limit}
        """,
        values | scope.query_values,
    )
    return [FailedCall(*row) for row in rows]
