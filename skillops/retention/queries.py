"""Everything that ClickHouse holds of one end user. Replaced rows count, since they are on the disk too.

Ids travel beside the queries and never in them, as a server may log what it is asked.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.storage.clickhouse.purging import RowFilter
from skillops.storage.clickhouse.tables import BUSY_HOURS_TABLE, MINUTE_TABLES, ROLLUP_TABLES, TRACE_TABLES

# A statement may be 256 KiB long.
KEYS_AT_ONCE = 4000
HOURS_LISTED = 10_000


def trace_ids_of_user(project_id: int, user_id: str, before_us: int) -> set[str]:
    """Settled rows may still name a user whose own span has expired."""
    return {
        trace_id
        for table in ("spans", "calls", "charges", "turns")
        for trace_id in _values(
            project_id,
            f"SELECT DISTINCT trace_id FROM {table} "
            f"WHERE project = %(project)s AND user_id IN wanted AND start_us < {before_us:d}",
            [user_id],
        )
    }


def hours_of_traces(project_id: int, trace_ids: Collection[str]) -> set[int]:
    # A crash in the middle of an insert may have left either table without the other's rows.
    return _values(
        project_id,
        """
        SELECT DISTINCT hour FROM spans WHERE project = %(project)s AND trace_id IN wanted
        UNION ALL
        SELECT DISTINCT hour FROM trace_hours
        WHERE project = %(project)s AND trace_key IN (SELECT cityHash64(id) FROM wanted)
        """,
        trace_ids,
    )


def sessions_of_traces(project_id: int, trace_ids: Collection[str], hours: Sequence[int]) -> set[str]:
    sql = f"SELECT DISTINCT session_id {_from('turns', hours)} AND session_id != ''"
    return _values(project_id, sql, trace_ids)


def anonymous_traces(project_id: int, user_id: str, session_ids: Collection[str], before_us: int) -> set[str]:
    """The traces that name no user, in those of the sessions that name this user and nobody else."""
    turns = "FROM turns WHERE project = %(project)s"
    named = f"SELECT DISTINCT (session_id, user_id) {turns} AND session_id IN wanted AND user_id != ''"
    users = _values(project_id, named, session_ids)
    shared = {session for session, user in users if user != user_id}
    earlier = f"SELECT DISTINCT trace_id {turns} AND session_id IN wanted AND start_us < {before_us:d}"
    found = _values(project_id, earlier, {session for session, _user in users} - shared)
    with_user = f"SELECT DISTINCT trace_id {turns} AND trace_id IN wanted AND user_id != ''"
    return found - _values(project_id, with_user, found)


def text_prefixes(project_id: int, trace_ids: Collection[str], hours: Sequence[int], length: int) -> set[str]:
    """The first characters of each request and reply."""
    sql = f"""
        SELECT DISTINCT leftUTF8(context, {length:d}) {_from("calls", hours)}
        UNION ALL
        SELECT DISTINCT leftUTF8(arrayJoin([request, reply]), {length:d}) {_from("turns", hours)}
    """
    return _values(project_id, sql, trace_ids) - {""}


def request_prefixes(
    project_id: int, trace_ids: Collection[str], hours: Sequence[int], length: int
) -> set[tuple[str, str]]:
    """The first characters of each request, with those of the params of a call that was made for it."""
    sql = f"""
        SELECT DISTINCT (leftUTF8(context, {length:d}), leftUTF8(params, {length:d})) {_from("calls", hours)}
        UNION ALL
        SELECT DISTINCT (leftUTF8(request, {length:d}), '') {_from("turns", hours)}
    """
    return _values(project_id, sql, trace_ids)


def trace_keys(project_id: int, trace_ids: Collection[str]) -> list[int]:
    return sorted(_values(project_id, "SELECT cityHash64(id) FROM wanted", trace_ids))


def locate_traces(project_id: int, keys: Collection[int], from_hour: int = 0) -> set[tuple[int, str, str]]:
    """The start, trace id and session id of the traces that have these keys."""
    wanted = [str(key) for key in keys]
    sql = f"""
        SELECT DISTINCT hour FROM trace_hours
        WHERE project = %(project)s AND trace_key IN (SELECT toUInt64(id) FROM wanted)
            AND hour >= {from_hour:d}
    """
    if not (hours := sorted(_values(project_id, sql, wanted))):
        return set()
    sql = f"""
        SELECT (start_us, trace_id, session_id) FROM turns FINAL
        WHERE project = %(project)s AND {_within("hour", hours)} AND NOT deleted
            AND cityHash64(trace_id) IN (SELECT toUInt64(id) FROM wanted)
    """
    return _values(project_id, sql, wanted)


def trace_rows(project_id: int, keys: Sequence[int], hours: Sequence[int]) -> list[RowFilter]:
    return [
        RowFilter(
            table,
            f"project = {project_id:d} AND {_within(hour, hours)} AND "
            f"{'trace_key' if table == 'trace_hours' else 'cityHash64(trace_id)'} "
            f"IN {_listed(keys[first : first + KEYS_AT_ONCE])}",
        )
        for table, hour in TRACE_TABLES.items()
        for first in range(0, len(keys) if hours else 0, KEYS_AT_ONCE)
    ]


def rollup_rows(project_id: int, hours: Sequence[int], built_before_ns: int) -> list[RowFilter]:
    """Earlier builds of exactly these hours."""
    return [
        RowFilter(
            table,
            f"project = {project_id:d} AND built_ns < {built_before_ns:d} "
            f"AND hour IN {_listed(hours[first : first + HOURS_LISTED])}",
        )
        for table in (*ROLLUP_TABLES, *MINUTE_TABLES)
        for first in range(0, len(hours), HOURS_LISTED)
    ]


def _from(table: str, hours: Sequence[int]) -> str:
    within = _within(TRACE_TABLES[table], hours)
    return f"FROM {table} WHERE project = %(project)s AND {within} AND trace_id IN wanted"


def _within(hour: str, hours: Sequence[int]) -> str:
    """Only spares reading, so it may be wider than the hours."""
    return f"{hour} IN {_listed(hours)}" if 0 < len(hours) <= HOURS_LISTED else "1"


def _listed(numbers: Sequence[int]) -> str:
    return f"({', '.join(f'{number:d}' for number in numbers)})"


def _values(project_id: int, sql: str, ids: Collection[str]) -> set[Any]:
    if not ids:
        return set()
    wanted = ExternalTable("wanted", [("id", "String")], [(one,) for one in ids])
    return {value for (value,) in client.on_every_node(project_id, sql, tables=[wanted])}


def expired_rows(traces_before: Mapping[int, int], rollups_before: Mapping[int, int]) -> list[RowFilter]:
    """Both map a project to the first hour that it keeps."""
    tables = [(table, hour, traces_before) for table, hour in TRACE_TABLES.items()]
    tables += [(table, "hour", traces_before) for table in (*MINUTE_TABLES, BUSY_HOURS_TABLE)]
    tables += [(table, "hour", rollups_before) for table in ROLLUP_TABLES]
    return [
        RowFilter(
            table, " OR ".join(f"(project = {one:d} AND {hour} < {kept:d})" for one, kept in limits.items())
        )
        for table, hour, limits in tables
        if limits
    ]


def count_expired_spans(project_id: int, before_hour: int) -> int:
    sql = "SELECT count() FROM spans WHERE project = %(project)s AND hour < %(hour)s"
    return client.select(project_id, sql, {"hour": before_hour})[0][0]


def count_expired_rollup_calls(project_id: int, before_hour: int) -> int:
    return client.select(
        project_id,
        "SELECT sum(arraySum(cell.calls)) FROM skill_hours FINAL "
        "WHERE project = %(project)s AND hour < %(hour)s",
        {"hour": before_hour},
    )[0][0]


def expired_request_prefixes(
    project_id: int, before_hour: int, openings: Collection[str], length: int
) -> set[str]:
    """Those of `openings` that are the first `length` characters of a request before that hour."""
    if not openings:
        return set()
    found = client.on_every_node(
        project_id,
        f"""
        SELECT DISTINCT opening FROM (
            SELECT leftUTF8(context, %(length)s) AS opening FROM calls
            WHERE project = %(project)s AND start_us < %(hour)s * {HOUR}
            UNION ALL
            SELECT leftUTF8(request, %(length)s) FROM turns WHERE project = %(project)s AND hour < %(hour)s
        ) WHERE opening IN wanted
        """,
        {"hour": before_hour, "length": length},
        tables=[ExternalTable("wanted", [("opening", "String")], [(one,) for one in openings])],
    )
    return {opening for (opening,) in found}
