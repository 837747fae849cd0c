"""Finds what ClickHouse holds of one end user, for erasure, and the rows that have expired.

Most of these queries have no FINAL, since replaced rows are still on the disk and must be deleted too. Ids
are sent as the external table `wanted`, and never in a query's text, which a server may log.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.storage.clickhouse.purging import RowFilter
from skillops.storage.clickhouse.tables import BUSY_HOURS_TABLE, MINUTE_TABLES, ROLLUP_TABLES, TRACE_TABLES

# These keep a statement within ClickHouse's limit of 256 KiB.
MAX_KEYS_PER_FILTER = 4000
MAX_HOURS_PER_FILTER = 10_000


def trace_ids_of_user(project_id: int, user_id: str, before_us: int) -> set[str]:
    """Return the traces that name the user. Derived rows count too, as the user's span may have expired."""
    of_user = f"project = %(project)s AND user_id IN wanted AND start_us < {before_us:d}"
    traces = set()
    for table in ("spans", "calls", "charges", "turns"):
        traces |= _select_set(project_id, f"SELECT DISTINCT trace_id FROM {table} WHERE {of_user}", [user_id])
    return traces


def hours_of_traces(project_id: int, trace_ids: Collection[str]) -> set[int]:
    # A crash in the middle of an insert may have left either table without the other's rows.
    sql = """
        SELECT DISTINCT hour FROM spans WHERE project = %(project)s AND trace_id IN wanted
        UNION ALL
        SELECT DISTINCT hour FROM trace_hours
        WHERE project = %(project)s AND trace_key IN (SELECT cityHash64(id) FROM wanted)
    """
    return _select_set(project_id, sql, trace_ids)


def sessions_of_traces(project_id: int, trace_ids: Collection[str], hours: Sequence[int]) -> set[str]:
    sql = f"SELECT DISTINCT session_id {_from_traces('turns', hours)} AND session_id != ''"
    return _select_set(project_id, sql, trace_ids)


def anonymous_traces(project_id: int, user_id: str, session_ids: Collection[str], before_us: int) -> set[str]:
    """Return the traces with no user id, from the sessions that name this user and nobody else."""
    turns = "FROM turns WHERE project = %(project)s"
    users_sql = f"SELECT DISTINCT (session_id, user_id) {turns} AND session_id IN wanted AND user_id != ''"
    users = _select_set(project_id, users_sql, session_ids)
    shared_sessions = {session for session, user in users if user != user_id}
    earlier_sql = f"SELECT DISTINCT trace_id {turns} AND session_id IN wanted AND start_us < {before_us:d}"
    trace_ids = _select_set(project_id, earlier_sql, {session for session, _user in users} - shared_sessions)
    named_sql = f"SELECT DISTINCT trace_id {turns} AND trace_id IN wanted AND user_id != ''"
    return trace_ids - _select_set(project_id, named_sql, trace_ids)


def text_prefixes(project_id: int, trace_ids: Collection[str], hours: Sequence[int], length: int) -> set[str]:
    """Return the first `length` characters of each of the traces' requests and replies."""
    sql = f"""
        SELECT DISTINCT leftUTF8(context, {length:d}) {_from_traces("calls", hours)}
        UNION ALL
        SELECT DISTINCT leftUTF8(arrayJoin([request, reply]), {length:d}) {_from_traces("turns", hours)}
    """
    return _select_set(project_id, sql, trace_ids) - {""}


def request_prefixes(
    project_id: int, trace_ids: Collection[str], hours: Sequence[int], length: int
) -> set[tuple[str, str]]:
    """Return pairs of a request and the params of a call made for it, each cut to `length` characters."""
    sql = f"""
        SELECT DISTINCT (leftUTF8(context, {length:d}), leftUTF8(params, {length:d}))
        {_from_traces("calls", hours)}
        UNION ALL
        SELECT DISTINCT (leftUTF8(request, {length:d}), '') {_from_traces("turns", hours)}
    """
    return _select_set(project_id, sql, trace_ids)


def trace_keys(project_id: int, trace_ids: Collection[str]) -> list[int]:
    """Hash the trace ids as ClickHouse does. Unlike an id, such a key may be stored or put in a mutation."""
    return sorted(_select_set(project_id, "SELECT cityHash64(id) FROM wanted", trace_ids))


def locate_traces(project_id: int, keys: Collection[int], from_hour: int = 0) -> set[tuple[int, str, str]]:
    """Return the (start, trace id, session id) of the traces that have these keys."""
    key_texts = [str(key) for key in keys]
    sql = f"""
        SELECT DISTINCT hour FROM trace_hours
        WHERE project = %(project)s AND trace_key IN (SELECT toUInt64(id) FROM wanted)
            AND hour >= {from_hour:d}
    """
    if not (hours := sorted(_select_set(project_id, sql, key_texts))):
        return set()
    sql = f"""
        SELECT (start_us, trace_id, session_id) FROM turns FINAL
        WHERE project = %(project)s AND {_hour_condition("hour", hours)} AND NOT deleted
            AND cityHash64(trace_id) IN (SELECT toUInt64(id) FROM wanted)
    """
    return _select_set(project_id, sql, key_texts)


def trace_rows(project_id: int, keys: Sequence[int], hours: Sequence[int]) -> list[RowFilter]:
    """Return filters for all the rows of the traces that have these keys."""
    filters = []
    for table, hour in TRACE_TABLES.items() if hours else ():
        key = "trace_key" if table == "trace_hours" else "cityHash64(trace_id)"
        within = f"project = {project_id:d} AND {_hour_condition(hour, hours)}"
        for some_keys in _sql_lists(keys, MAX_KEYS_PER_FILTER):
            filters.append(RowFilter(table, f"{within} AND {key} IN {some_keys}"))
    return filters


def rollup_rows(project_id: int, hours: Sequence[int], built_before_ns: int) -> list[RowFilter]:
    """Return filters for the rollup rows of these hours that were built before `built_before_ns`."""
    return [
        RowFilter(table, f"project = {project_id:d} AND built_ns < {built_before_ns:d} AND hour IN {chunk}")
        for table in (*ROLLUP_TABLES, *MINUTE_TABLES)
        for chunk in _sql_lists(hours, MAX_HOURS_PER_FILTER)
    ]


def _from_traces(table: str, hours: Sequence[int]) -> str:
    within = _hour_condition(TRACE_TABLES[table], hours)
    return f"FROM {table} WHERE project = %(project)s AND {within} AND trace_id IN wanted"


def _hour_condition(hour: str, hours: Sequence[int]) -> str:
    """Return SQL that matches at least these hours. It only speeds up a query, so it may match more."""
    lists = _sql_lists(hours, MAX_HOURS_PER_FILTER)
    return f"{hour} IN {lists[0]}" if len(lists) == 1 else "1"


def _sql_lists(numbers: Sequence[int], size: int) -> list[str]:
    """Return the numbers as SQL lists, each of at most `size`."""
    digits = [f"{number:d}" for number in numbers]
    return [f"({', '.join(digits[first : first + size])})" for first in range(0, len(digits), size)]


def _select_set(project_id: int, sql: str, ids: Collection[str]) -> set[Any]:
    """Run a one-column query on every node, with `ids` as the table `wanted`."""
    if not ids:
        return set()
    id_table = ExternalTable.of_strings("wanted", "id", ids)
    return {value for (value,) in client.on_every_node(project_id, sql, tables=[id_table])}


def expired_rows(traces_before: Mapping[int, int], rollups_before: Mapping[int, int]) -> list[RowFilter]:
    """Return filters for the expired rows. Each argument maps a project id to its first kept hour."""
    tables = [(table, hour, traces_before) for table, hour in TRACE_TABLES.items()]  # `hour` is SQL
    tables += [(table, "hour", traces_before) for table in (*MINUTE_TABLES, BUSY_HOURS_TABLE)]
    tables += [(table, "hour", rollups_before) for table in ROLLUP_TABLES]
    filters = []
    for table, hour, cutoffs in tables:
        if parts := [f"(project = {project:d} AND {hour} < {end:d})" for project, end in cutoffs.items()]:
            filters.append(RowFilter(table, " OR ".join(parts)))
    return filters


def count_expired_spans(project_id: int, before_hour: int) -> int:
    sql = "SELECT count() FROM spans WHERE project = %(project)s AND hour < %(hour)s"
    return client.select_value(project_id, sql, {"hour": before_hour})


def count_expired_rollup_calls(project_id: int, before_hour: int) -> int:
    sql = """
        SELECT sum(arraySum(cell.calls)) FROM skill_hours FINAL
        WHERE project = %(project)s AND hour < %(hour)s
    """
    return client.select_value(project_id, sql, {"hour": before_hour})


def expired_request_prefixes(
    project_id: int, before_hour: int, prefixes: Collection[str], length: int
) -> set[str]:
    """Return the `prefixes` that are the first `length` characters of a request made before the cutoff."""
    sql = f"""
        SELECT DISTINCT prefix FROM (
            SELECT leftUTF8(context, {length:d}) AS prefix FROM calls
            WHERE project = %(project)s AND start_us < {before_hour * HOUR:d}
            UNION ALL
            SELECT leftUTF8(request, {length:d}) FROM turns
            WHERE project = %(project)s AND hour < {before_hour:d}
        ) WHERE prefix IN wanted
    """
    return _select_set(project_id, sql, prefixes)
