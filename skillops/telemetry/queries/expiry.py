"""The rows that are older than a project keeps."""

from collections.abc import Collection, Mapping

from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.storage.clickhouse.purging import RowFilter
from skillops.storage.clickhouse.tables import BUSY_HOURS_TABLE, MINUTE_TABLES, ROLLUP_TABLES, TRACE_TABLES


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


def count_spans(project_id: int, before_hour: int) -> int:
    sql = "SELECT count() FROM spans WHERE project = %(project)s AND hour < %(hour)s"
    return client.select(project_id, sql, {"hour": before_hour})[0][0]


def count_rolled_up_calls(project_id: int, before_hour: int) -> int:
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
