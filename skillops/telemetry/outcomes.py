"""How a skill's users fared on two versions, minute by minute, with each user counted once."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from skillops.telemetry import clickhouse
from skillops.telemetry.scope import Scope
from skillops.telemetry.times import MINUTE

OUTAGE_STEP_US = 5 * MINUTE

_WITHIN = "project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s AND NOT deleted"
_FAULT = "status = 'failed' AND error_class != 'business'"
# A retry is the same request again, and only requests that failed have one.
_COUNTED = f"fallback != 'retry' AND (status = 'success' OR {_FAULT})"
_USER = "cityHash64(user_id, if(user_id = '', trace_id, ''))"


class Tally(NamedTuple):
    """A user with n calls to a version in the window adds 1/n for each, so their calls add up to one."""

    users: float = 0
    failed: float = 0
    visits: int = 0  # users who called, counted again in each slice

    @property
    def rate(self) -> float | None:
        return self.failed / self.users if self.users else None


class Slice(NamedTuple):
    """A minute, or its part before or after a cut."""

    at_us: int
    candidate: Tally = Tally()
    stable: Tally = Tally()
    unversioned: Tally = Tally()


def total(tallies: Sequence[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def slices(scope: Scope, candidate: str, stable: str, cuts: Sequence[int] = ()) -> list[Slice]:
    """In order of time. None reaches across one of the `cuts`."""
    rows = clickhouse.select(
        scope.project_id,
        f"""
        SELECT at_us, side, sum(made / whole), sum(faults / whole), count()
        FROM (
            SELECT at_us, side, made, faults, sum(made) OVER (PARTITION BY who, side) AS whole
            FROM (
                SELECT greatest(intDiv(start_us, {MINUTE}) * {MINUTE},
                        roundDown(start_us, CAST(%(cuts)s, 'Array(Int64)'))) AS at_us,
                    multiIf(version = %(candidate)s, 0, version = '', 2, 1) AS side, {_USER} AS who,
                    count() AS made, countIf(status = 'failed') AS faults
                FROM calls FINAL
                WHERE {_WITHIN} AND skill = %(skill)s AND {_COUNTED}
                    AND version IN (%(candidate)s, %(stable)s, '')
                GROUP BY at_us, side, who
            )
        )
        GROUP BY at_us, side
        """,
        _values(scope) | {"candidate": candidate, "stable": stable, "cuts": [0, *cuts]},
    )
    found: dict[int, list[Tally]] = {}
    for at_us, side, *counts in rows:
        found.setdefault(at_us, [Tally()] * 3)[side] = Tally(*counts)
    return [Slice(at_us, *found[at_us]) for at_us in sorted(found)]


def outages(scope: Scope, others: Collection[str]) -> set[int]:
    """The steps of OUTAGE_STEP_US, by number, in which a quarter of the `others`' users met a system error.

    Errors passed up from a nested skill do not count, as they may be the fault of the skill in question.
    """
    if not others:
        return set()
    rows = clickhouse.select(
        scope.project_id,
        f"""
        SELECT intDiv(start_us, {OUTAGE_STEP_US}) AS step FROM calls FINAL
        WHERE {_WITHIN} AND skill IN %(others)s AND {_COUNTED} AND failed_below = ''
        GROUP BY step
        HAVING uniqIf({_USER}, error_class = 'system') >= greatest(2, uniq({_USER}) / 4)
        """,
        _values(scope) | {"others": list(others)},
    )
    return {step for (step,) in rows}


def failed_traces(scope: Scope, limit: int) -> list[str]:
    """The newest failure of each user, newest first."""
    rows = clickhouse.select(
        scope.project_id,
        f"""
        SELECT argMax(trace_id, start_us) AS newest FROM calls FINAL
        WHERE {_WITHIN} AND skill = %(skill)s AND version = %(version)s AND {_FAULT}
        GROUP BY {_USER} ORDER BY max(start_us) DESC, newest LIMIT %(limit)s
        """,
        _values(scope) | {"limit": limit},
    )
    return list(dict.fromkeys(trace_id for (trace_id,) in rows))


def _values(scope: Scope) -> dict[str, Any]:
    return {"start": scope.start_us, "end": scope.end_us, **scope.filters}
