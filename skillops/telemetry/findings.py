"""Reading findings.

Two kinds depend on other traces, which arrive in any order. Settling stores what one trace can know, and
they are decided here: whether a side effect repeats one of its session, and whether a name ever ran.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from skillops.telemetry import clickhouse, cursors
from skillops.telemetry.clickhouse import Table
from skillops.telemetry.scope import Scope
from skillops.telemetry.settled import Flagged
from skillops.telemetry.times import DAY

# In a chat that goes on for weeks, the same order on another day is a new one.
REPEATS_WITHIN_US = DAY

_PLACE = "start_us, trace_id, span_id, session_id, skill, version, environment, channel"
_STORED = f"""
    SELECT {_PLACE}, kind, figure FROM findings FINAL ARRAY JOIN kinds AS kind, figures AS figure
    WHERE project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s
"""
_EFFECTS = """
    project = %(project)s AND start_us >= %(start)s - %(within)s AND start_us < %(end)s AND effect != 0
"""
_REPEATED = f"""
    SELECT {_PLACE}, 'duplicate_side_effect' AS kind,
        toJSONString(map('case', 'session', 'earlier_trace_id', earlier_trace)) AS figure
    FROM (
        SELECT {_PLACE}, kinds, effect_key,
            lagInFrame(trace_id) OVER same AS earlier_trace, lagInFrame(start_us) OVER same AS earlier_us,
            row_number() OVER (
                PARTITION BY session_id, effect, effect_key ORDER BY start_us, trace_id, span_id
            ) AS use_of_key
        FROM findings FINAL
        WHERE {_EFFECTS} AND cityHash64(session_id, effect) IN (
            SELECT cityHash64(session_id, effect) AS both FROM findings WHERE {_EFFECTS}
            GROUP BY both HAVING count() > 1
        )
        WINDOW same AS (PARTITION BY session_id, effect ORDER BY start_us, trace_id, span_id)
    )
    WHERE start_us >= %(start)s AND earlier_trace != '' AND earlier_trace != trace_id
        AND start_us - earlier_us <= %(within)s AND (effect_key = 0 OR use_of_key = 1)
        AND NOT has(kinds, 'duplicate_side_effect')
"""
_INVENTED = """
    skill NOT IN registered AND skill NOT IN (
        SELECT arrayJoin(arrayFilter((name, ran) -> ran > 0, cell.skill, cell.succeeded))
        FROM skill_hours FINAL WHERE project = %(project)s
    )
"""
_MUTED = "((toString(skill), kind) IN mutes)"


class Found(NamedTuple):
    start_us: int
    trace_id: str
    span_id: str
    kind: str
    session_id: str
    skill: str
    version: str
    figures: str  # JSON
    muted: bool


class Count(NamedTuple):
    kind: str
    skill: str
    muted: bool
    findings: int
    latest_us: int


@dataclass(frozen=True)
class Question:
    scope: Scope
    registered: Collection[str]
    mutes: Collection[tuple[str, str]]  # skill and kind
    kinds: Collection[str]
    muted: bool | None = False  # None for both
    trace_id: str = ""
    session_id: str = ""


def page(question: Question, *, limit: int, cursor: str = "") -> tuple[list[Found], str | None]:
    """Newest first, and the next page's cursor."""
    key = "start_us, trace_id, span_id, kind"
    after = cursors.read("findings", cursor, tuple[cursors.Int64, str, str, str])
    rows = _select(
        question,
        f"{key}, session_id, skill, version, figure, toBool({_MUTED})",
        (f"AND ({key}) < %(after)s " if after else "") + f"ORDER BY ({key}) DESC LIMIT %(limit)s",
        {"after": after or (), "limit": limit + 1},
    )
    following = cursors.write("findings", rows[limit - 1][:4]) if len(rows) > limit else None
    return [Found(*row) for row in rows[:limit]], following


def counts(question: Question) -> list[Count]:
    """For each kind and skill, the commonest first."""
    rows = _select(
        question,
        f"kind, skill, toBool({_MUTED}), count() AS number, max(start_us)",
        "GROUP BY kind, skill ORDER BY number DESC, kind, skill",
        {},
    )
    return [Count(*row) for row in rows]


def may_repeat(project_id: int, rows: Sequence[Flagged]) -> bool:
    """Whether another trace has one of this trace's side effects in the same session.

    Few have, and ClickHouse plans this far faster than the exact question.
    """
    effects = [row for row in rows if row.effect]
    if not effects:
        return False
    starts = [row.start_us for row in effects]
    values = {"start": min(starts), "end": max(starts) + 1, "within": REPEATS_WITHIN_US}
    sql = f"""
        SELECT 1 FROM findings
        WHERE {_EFFECTS} AND trace_id != %(id)s AND (session_id, effect) IN effects LIMIT 1
    """
    pairs = [(row.session_id, row.effect) for row in effects]
    table = Table("effects", [("in_session", "String"), ("digest", "UInt64")], pairs)
    return bool(clickhouse.select(project_id, sql, values | {"id": effects[0].trace_id}, tables=[table]))


def _select(question: Question, columns: str, ending: str, values: dict[str, Any]) -> list[tuple[Any, ...]]:
    scope, kinds = question.scope, list(question.kinds)
    named = {"trace_id": question.trace_id, "session_id": question.session_id}
    exact = scope.filters | {name: value for name, value in named.items() if value}
    tests = ["kind IN %(kinds)s", *(f"{name} = %({name})s" for name in exact)]
    if "unknown_skill" in kinds:
        tests.append(f"(kind != 'unknown_skill' OR ({_INVENTED}))")
    if question.muted is not None:
        tests.append(_MUTED if question.muted else f"NOT {_MUTED}")
    source = f"{_STORED} UNION ALL {_REPEATED}" if "duplicate_side_effect" in kinds else _STORED
    window = {"start": scope.start_us, "end": scope.end_us, "within": REPEATS_WITHIN_US}
    return clickhouse.select(
        scope.project_id,
        f"SELECT {columns} FROM ({source}) WHERE {' AND '.join(tests)} {ending}",
        values | exact | window | {"kinds": kinds},
        tables=[
            Table("registered", [("name", "String")], [(name,) for name in question.registered]),
            Table("mutes", [("muted_skill", "String"), ("muted_kind", "String")], list(question.mutes)),
        ],
        tuning=clickhouse.FEW_ROWS,
    )
