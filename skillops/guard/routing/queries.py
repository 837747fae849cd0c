"""Reads the routing choices of all skills from ClickHouse. Each query's work is bounded."""

from collections.abc import Collection
from typing import NamedTuple

from skillops.core.escaped_json import readable
from skillops.core.times import HOUR
from skillops.guard.routing.arms import Arms
from skillops.quality.suspects.models import CallId
from skillops.quality.suspects.queries import HAS_NO_CALL, IS_ROUTED, MAX_REQUEST_LENGTH
from skillops.registry.assignment import BUCKETS
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.scope import Scope

MAX_CALLS = 500_000  # read from the rollout, and as many from before it
MAX_PER_USER = 500  # choices, likewise
MAX_PER_GROUP = 60_000  # choices returned for each `_GROUP`
MAX_TEXTS = 500  # requests for each skill and `_GROUP`

# Whole users are sampled from each group, so that a small percentage or a whitelist keeps all of its own.
_BUCKET = f"modulo(reinterpretAsUInt64(reverse(left(SHA256(concat(%(own)s, ':', user_id)), 8))), {BUCKETS})"
_GROUP = f"multiIf(user_id IN listed, 0, {_BUCKET} < %(threshold)s, 1, 2)"


class Period(NamedTuple):
    scope: Scope
    calls: int


class Text(NamedTuple):
    trace_id: str
    span_id: str
    user_id: str
    start_us: int
    skill: str
    request: str


def latest(scope: Scope) -> Period:
    """The end of the scope's period that holds at most MAX_CALLS calls. This reads only the sort key."""
    sql = f"""
        SELECT count(), min(start_us) FROM (
            SELECT start_us FROM calls
            WHERE project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s
            ORDER BY project DESC, start_us DESC LIMIT {MAX_CALLS}
        )
    """
    [(calls, first_us)] = client.select(scope.project_id, sql, scope.query_values)
    return Period(scope.replace(start_us=first_us) if calls == MAX_CALLS else scope, calls)


def _choices(scope: Scope, *, only: str = "", with_text: bool = False) -> str:
    """SQL for the choices that a model made: those that meet the condition `only`, or else those in a mix.

    A mix leaves out requests with no user, and calling a skill again at once, as for a next page.
    """
    condition, is_new = (only, "1") if only else ("user_id != ''", "came_after != skill")
    start_us, end_us = int(scope.start_us), int(scope.end_us)
    where = f"""
        project = %(project)s AND start_us >= {start_us} AND start_us < {end_us}
        AND {scope.environment_sql or 1} AND {condition}
    """
    context, request = (", context AS text", ", request AS text") if with_text else ("", "")
    return f"""
        SELECT trace_id, span_id, user_id, start_us, toString(skill) AS choice {context} FROM calls FINAL
        WHERE {where} AND {IS_ROUTED} AND {is_new}
        UNION ALL
        SELECT trace_id, span_id, user_id, start_us, '' AS choice {request} FROM turns FINAL
        WHERE {where} AND hour BETWEEN {start_us // HOUR} AND {end_us // HOUR} AND {HAS_NO_CALL}
            AND NOT is_repeat
    """


def by_user(past: Scope, during: Scope, arms: Arms) -> list[tuple[str, list[int], list[str]]]:
    """Each user's id, and the times and skills of their choices in order."""
    before, since = (
        f"arraySlice(arraySort(groupArrayIf((start_us, choice), start_us {sign} %(start)s)), -{MAX_PER_USER})"
        for sign in ("<", ">=")
    )
    sql = f"""
        SELECT user_id, choices.1, choices.2 FROM (
            SELECT user_id, choices, sum(length(choices)) OVER (
                PARTITION BY {_GROUP}, choices[-1].1 < %(start)s
                ORDER BY cityHash64(user_id) ROWS UNBOUNDED PRECEDING
            ) AS so_far
            FROM (
                SELECT user_id, arrayConcat({before}, {since}) AS choices
                FROM ({_choices(past)} UNION ALL {_choices(during)}) GROUP BY user_id
            )
        ) WHERE so_far <= {MAX_PER_GROUP}
    """
    return _select(during, sql, arms)


def texts(scope: Scope, arms: Arms, skills: Collection[str]) -> list[Text]:
    """A random sample of the requests for which these skills were chosen."""
    sql = f"""
        SELECT trace_id, span_id, user_id, start_us, choice, leftUTF8(text, {MAX_REQUEST_LENGTH})
        FROM ({_choices(scope, with_text=True)}) WHERE choice IN %(skills)s
        ORDER BY cityHash64(trace_id, span_id) LIMIT {MAX_TEXTS} BY choice, {_GROUP}
    """
    rows = map(Text._make, _select(scope, sql, arms, skills=list(skills)))
    return [row._replace(request=readable(row.request)) for row in rows]


def has_anonymous_choices(scope: Scope, besides: str) -> bool:
    """Whether any other skill than this was chosen for a request with no user."""
    choices = _choices(scope, only="user_id = ''")
    sql = f"SELECT 1 FROM ({choices}) WHERE choice NOT IN (%(own)s, '') LIMIT 1"
    return bool(client.select(scope.project_id, sql, {"own": besides}))


def _select(scope: Scope, sql: str, arms: Arms, **values: object) -> list:
    values |= {"start": scope.start_us, "own": arms.skill_name, "threshold": arms.threshold}
    listed = ExternalTable.of_strings("listed", "user_id", arms.listed)
    return client.select(scope.project_id, sql, values, tables=[listed])


def counted(scope: Scope, times_us: Collection[int]) -> set[CallId]:
    """The choices in the scope that were made at these times. A verdict does not say where its call ran."""
    times = ExternalTable("times", [("at", "Int64")], [(at_us,) for at_us in times_us])
    scope = scope.replace(start_us=min(times_us), end_us=min(scope.end_us, max(times_us) + 1))
    sql = f"SELECT trace_id, span_id FROM ({_choices(scope, only='start_us IN times')})"
    return set(client.select(scope.project_id, sql, tables=[times]))
