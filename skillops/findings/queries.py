"""Lists and counts findings.

Two kinds depend on other traces, which arrive in any order, so they are decided here and not during assembly:
whether a side effect repeats an earlier one of its session, and whether a skill is unknown.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from skillops.accounts.models import Project
from skillops.core import cursors
from skillops.core.times import DAY
from skillops.findings.kinds import KINDS
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.queries.traces import Trace
from skillops.telemetry.rows import FindingRow
from skillops.telemetry.scope import DIMENSIONS, Scope

# A session may last weeks, and the same side effect on another day, such as an order, is not a repeat.
REPEATS_WITHIN_US = DAY

_CALL_COLUMNS = ", ".join(["start_us", "trace_id", "span_id", "session_id", *DIMENSIONS])
_STORED_SQL = f"""
    SELECT {_CALL_COLUMNS}, kind, figure FROM findings FINAL ARRAY JOIN kinds AS kind, figures AS figure
    WHERE project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s
"""
# `effect` is a digest of a non-idempotent skill and its params, and `effect_key` of the idempotency key.
_HAS_EFFECT = """
    project = %(project)s AND start_us >= %(start)s - %(within)s AND start_us < %(end)s AND effect != 0
"""
# Side effects that an earlier trace of the session also had. Reusing its idempotency key is not a repeat.
_REPEATS_SQL = f"""
    SELECT {_CALL_COLUMNS}, 'duplicate_side_effect' AS kind,
        toJSONString(map('case', 'session', 'earlier_trace_id', earlier_trace)) AS figure
    FROM (
        SELECT {_CALL_COLUMNS}, kinds, effect_key,
            lagInFrame(trace_id) OVER peers AS earlier_trace, lagInFrame(start_us) OVER peers AS earlier_us,
            row_number() OVER (
                PARTITION BY session_id, effect, effect_key ORDER BY start_us, trace_id, span_id
            ) AS use_of_key
        FROM findings FINAL
        WHERE {_HAS_EFFECT} AND cityHash64(session_id, effect) IN (
            SELECT cityHash64(session_id, effect) AS digest FROM findings WHERE {_HAS_EFFECT}
            GROUP BY digest HAVING count() > 1
        )
        WINDOW peers AS (PARTITION BY session_id, effect ORDER BY start_us, trace_id, span_id)
    )
    WHERE start_us >= %(start)s AND earlier_trace != '' AND earlier_trace != trace_id
        AND start_us - earlier_us <= %(within)s AND (effect_key = 0 OR use_of_key = 1)
        AND NOT has(kinds, 'duplicate_side_effect')
"""
# A skill that is not registered and has never succeeded.
_IS_UNKNOWN_SKILL = """
    skill NOT IN registered AND skill NOT IN (
        SELECT arrayJoin(arrayFilter((name, successes) -> successes > 0, cell.skill, cell.succeeded))
        FROM skill_hours FINAL WHERE project = %(project)s
    )
"""
_WAS_NOT_OFFERED = "JSONExtractString(figure, 'case') = 'not_offered'"  # wrong even if the skill exists
_IS_MUTED = "((toString(skill), kind) IN mutes)"


@dataclass
class Finding:
    start_us: int
    trace_id: str
    span_id: str
    kind: str
    session_id: str
    skill: str
    version: str
    muted: bool
    figures: dict[str, Any]  # the details that fill in the message

    @property
    def message(self) -> str:
        return KINDS[self.kind].message(self.skill, self.figures)

    @property
    def label(self) -> str:
        return str(KINDS[self.kind].label)

    @property
    def tone(self) -> str:
        return "" if self.muted else KINDS[self.kind].tone


class FindingCount(NamedTuple):
    kind: str
    skill: str
    muted: bool
    findings: int
    latest_us: int


@dataclass(frozen=True)
class FindingFilter:
    scope: Scope
    registered: Collection[str]  # the project's skill names
    mutes: Collection[tuple[str, str]]  # skill and kind
    kinds: Collection[str]
    muted: bool | None = False  # True for only muted findings, False for only unmuted, None for both
    trace_id: str = ""
    session_id: str = ""


def build_filter(
    project: Project, scope: Scope, *, kinds: Collection[str] = (), **fields: Any
) -> FindingFilter:
    """Read the project's skills and mutes into a filter. No `kinds` means all of them."""
    registered = list(project.skills.values_list("name", flat=True))
    mutes = list(project.mutes.values_list("skill", "kind"))
    return FindingFilter(scope, registered, mutes, kinds or list(KINDS), **fields)


def page(filters: FindingFilter, *, limit: int, cursor: str = "") -> tuple[list[Finding], str | None]:
    """Return up to `limit` findings, newest first, and the next page's cursor."""
    key = "start_us, trace_id, span_id, kind"
    after = cursors.decode("findings", cursor, tuple[cursors.Int64, str, str, str])
    columns = f"{key}, session_id, skill, version, toBool({_IS_MUTED}), figure"
    clauses = (f"AND ({key}) < %(after)s " if after else "") + f"ORDER BY ({key}) DESC LIMIT %(limit)s"
    rows = _select(filters, columns, clauses, after=after or (), limit=limit + 1)
    next_cursor = cursors.encode("findings", rows[limit - 1][:4]) if len(rows) > limit else None
    findings = [Finding(*(*fields, msgspec.json.decode(figures))) for *fields, figures in rows[:limit]]
    return findings, next_cursor


def counts(filters: FindingFilter) -> list[FindingCount]:
    """Count the findings of each kind and skill, the most frequent first."""
    columns = f"kind, skill, toBool({_IS_MUTED}), count() AS number, max(start_us)"
    rows = _select(filters, columns, "GROUP BY kind, skill ORDER BY number DESC, kind, skill")
    return [FindingCount(*row) for row in rows]


def for_trace(project: Project, trace: Trace) -> list[Finding]:
    """Return a trace's findings in the order of its calls, the muted ones included."""
    rows = trace.finding_rows
    kinds = {kind for row in rows for kind in row.kinds}
    if _may_repeat(project.id, rows):
        kinds.add("duplicate_side_effect")
    if not kinds:
        return []
    scope = Scope(project.id, rows[0].start_us, rows[-1].start_us + 1)
    filters = build_filter(project, scope, kinds=kinds, muted=None, trace_id=trace.trace_id)
    findings, _next_cursor = page(filters, limit=len(rows) * len(kinds))
    return sorted(findings, key=lambda f: (f.start_us, f.span_id, list(KINDS).index(f.kind)))


def _may_repeat(project_id: int, rows: Sequence[FindingRow]) -> bool:
    """Whether another trace of the session has one of this trace's side effects.

    A repeat is rare, and this check is much faster than the exact query, `_REPEATS_SQL`.
    """
    if not (effect_rows := [row for row in rows if row.effect]):
        return False
    starts = [row.start_us for row in effect_rows]
    values = {"start": min(starts), "end": max(starts) + 1, "within": REPEATS_WITHIN_US}
    sql = f"""
        SELECT 1 FROM findings
        WHERE {_HAS_EFFECT} AND trace_id != %(id)s AND (session_id, effect) IN effects LIMIT 1
    """
    pairs = [(row.session_id, row.effect) for row in effect_rows]
    table = ExternalTable("effects", [("in_session", "String"), ("digest", "UInt64")], pairs)
    return bool(client.select(project_id, sql, values | {"id": effect_rows[0].trace_id}, tables=[table]))


def _select(filters: FindingFilter, columns: str, clauses: str, **values: Any) -> list[tuple[Any, ...]]:
    scope, kinds = filters.scope, list(filters.kinds)
    id_filters = {"trace_id": filters.trace_id, "session_id": filters.session_id}
    exact_values = {name: value for name, value in id_filters.items() if value}
    conditions = ["kind IN %(kinds)s", *(f"{name} = %({name})s" for name in exact_values)]
    if "unknown_skill" in kinds:
        conditions.append(f"(kind != 'unknown_skill' OR {_WAS_NOT_OFFERED} OR ({_IS_UNKNOWN_SKILL}))")
    if filters.muted is not None:
        conditions.append(_IS_MUTED if filters.muted else f"NOT {_IS_MUTED}")
    source = f"{_STORED_SQL} UNION ALL {_REPEATS_SQL}" if "duplicate_side_effect" in kinds else _STORED_SQL
    sql = f"SELECT {columns} FROM ({source}) WHERE {' AND '.join(conditions)} {scope.filter_sql} {clauses}"
    values |= scope.query_values | exact_values | {"kinds": kinds, "within": REPEATS_WITHIN_US}
    tables = [
        ExternalTable.of_strings("registered", "name", filters.registered),
        ExternalTable("mutes", [("muted_skill", "String"), ("muted_kind", "String")], list(filters.mutes)),
    ]
    return client.select(scope.project_id, sql, values, tables=tables, query_settings=client.FEW_ROWS)
