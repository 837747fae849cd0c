"""Reading findings.

Two kinds depend on other traces, which arrive in any order. Settling stores what one trace can know, and
they are decided here: whether a side effect repeats one of its session, and whether a name ever ran.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from skillops.accounts.models import Project
from skillops.core import cursors
from skillops.core.times import DAY
from skillops.findings import kinds
from skillops.findings.kinds import Kind, tone
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.queries.traces import Trace
from skillops.telemetry.rows import FindingRow
from skillops.telemetry.scope import Scope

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


class FindingCount(NamedTuple):
    kind: str
    skill: str
    muted: bool
    findings: int
    latest_us: int


@dataclass(frozen=True)
class FindingFilter:
    scope: Scope
    registered: Collection[str]
    mutes: Collection[tuple[str, str]]  # skill and kind
    kinds: Collection[str]
    muted: bool | None = False  # None for both
    trace_id: str = ""
    session_id: str = ""


def _page_rows(question: FindingFilter, *, limit: int, cursor: str = "") -> tuple[list[Found], str | None]:
    """Newest first, and the next page's cursor."""
    key = "start_us, trace_id, span_id, kind"
    after = cursors.decode("findings", cursor, tuple[cursors.Int64, str, str, str])
    rows = _select(
        question,
        f"{key}, session_id, skill, version, figure, toBool({_MUTED})",
        (f"AND ({key}) < %(after)s " if after else "") + f"ORDER BY ({key}) DESC LIMIT %(limit)s",
        {"after": after or (), "limit": limit + 1},
    )
    following = cursors.encode("findings", rows[limit - 1][:4]) if len(rows) > limit else None
    return [Found(*row) for row in rows[:limit]], following


def counts(question: FindingFilter) -> list[FindingCount]:
    """For each kind and skill, the commonest first."""
    rows = _select(
        question,
        f"kind, skill, toBool({_MUTED}), count() AS number, max(start_us)",
        "GROUP BY kind, skill ORDER BY number DESC, kind, skill",
        {},
    )
    return [FindingCount(*row) for row in rows]


def may_repeat(project_id: int, rows: Sequence[FindingRow]) -> bool:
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
    table = ExternalTable("effects", [("in_session", "String"), ("digest", "UInt64")], pairs)
    return bool(client.select(project_id, sql, values | {"id": effects[0].trace_id}, tables=[table]))


def _select(
    question: FindingFilter, columns: str, ending: str, values: dict[str, Any]
) -> list[tuple[Any, ...]]:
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
    return client.select(
        scope.project_id,
        f"SELECT {columns} FROM ({source}) WHERE {' AND '.join(tests)} {ending}",
        values | exact | window | {"kinds": kinds},
        tables=[
            ExternalTable("registered", [("name", "String")], [(name,) for name in question.registered]),
            ExternalTable(
                "mutes", [("muted_skill", "String"), ("muted_kind", "String")], list(question.mutes)
            ),
        ],
        query_settings=client.FEW_ROWS,
    )


@dataclass
class Finding:
    start_us: int
    trace_id: str
    span_id: str
    kind: str
    session_id: str
    skill: str
    version: str
    figures: dict[str, Any]
    muted: bool

    @property
    def message(self) -> str:
        return kinds.message(self.kind, self.skill, self.figures)

    @property
    def label(self) -> str:
        return str(Kind(self.kind).label)

    @property
    def tone(self) -> str:
        return "" if self.muted else tone(self.kind)


def build_filter(
    project: Project, scope: Scope, *, kinds: Collection[str] = (), **narrowing: Any
) -> FindingFilter:
    """No kinds means all of them."""
    registered = list(project.skills.values_list("name", flat=True))
    mutes = list(project.mutes.values_list("skill", "kind"))
    return FindingFilter(scope, registered, mutes, kinds or Kind.values, **narrowing)


def page(asked: FindingFilter, *, limit: int, cursor: str = "") -> tuple[list[Finding], str | None]:
    rows, following = _page_rows(asked, limit=limit, cursor=cursor)
    return [_finding(row) for row in rows], following


def for_trace(project: Project, trace: Trace) -> list[Finding]:
    """In the order of the calls, the muted ones included."""
    rows = trace.finding_rows
    kinds = {kind for row in rows for kind in row.kinds}
    if may_repeat(project.id, rows):
        kinds.add(Kind.DUPLICATE_SIDE_EFFECT.value)
    if not kinds:
        return []
    scope = Scope(project.id, rows[0].start_us, rows[-1].start_us + 1)
    asked = build_filter(project, scope, kinds=kinds, muted=None, trace_id=trace.trace_id)
    found, _following = page(asked, limit=len(rows) * len(kinds))
    return sorted(found, key=lambda one: (one.start_us, one.span_id, Kind.values.index(one.kind)))


def _finding(row: Found) -> Finding:
    return Finding(**row._asdict() | {"figures": msgspec.json.decode(row.figures)})
