"""Finds rows that newer rows have replaced. They stay on disk until ClickHouse merges their parts."""

from collections.abc import Collection

from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.purging import RowFilter
from skillops.storage.clickhouse.tables import TRACE_TABLES

MAX_ROWS_PER_FILTER = 4000  # a statement may be 256 KiB long

# The tables that hold a trace's text, each with its row key and its version column.
_TEXT_TABLES = {
    "spans": ("hour, trace_id, span_id", "precedence"),  # highest for the copy that was stored first
    "calls": ("start_us, trace_id, span_id", "revision"),
    "findings": ("start_us, trace_id, span_id", "revision"),
    "turns": ("hour, trace_id", "revision"),
}
_ERROR_ROLLUPS = {"error_hours": "hour", "error_minutes": "hour, minute"}


def find(
    project_id: int, trace_keys: Collection[int], hours: Collection[int], built_before_ns: int
) -> list[RowFilter]:
    """Return filters for these traces' replaced rows, and for old builds of their hours' error rollups."""
    tables = [  # a trace's key is `cityHash64(trace_id)`
        client.ExternalTable("traces", [("trace_key", "UInt64")], [(key,) for key in trace_keys]),
        client.ExternalTable("hours", [("hour", "UInt32")], [(hour,) for hour in hours]),
    ]
    searches = [
        (table, TRACE_TABLES[table], key, version, "cityHash64(trace_id) IN traces", "1")
        for table, (key, version) in _TEXT_TABLES.items()
    ]
    # Take only builds before `built_before_ns`, or an hour with steady traffic would always have a new one.
    searches += [
        (table, "hour", key, "built_ns", "1", f"version < {built_before_ns:d}")
        for table, key in _ERROR_ROLLUPS.items()
    ]
    filters = []
    for table, hour_sql, key, version, in_traces, old_enough in searches:
        sql = f"""
            SELECT DISTINCT row_hour, cityHash64(row_key, version) FROM (
                SELECT {hour_sql} AS row_hour, cityHash64({key}) AS row_key, groupArray({version}) AS versions
                FROM {table} WHERE project = %(project)s AND {hour_sql} IN hours AND {in_traces}
                GROUP BY row_hour, row_key
            ) ARRAY JOIN versions AS version
            WHERE version < arrayMax(versions) AND {old_enough}
        """
        old_rows = sorted(set(client.on_every_node(project_id, sql, tables=tables)))
        for first in range(0, len(old_rows), MAX_ROWS_PER_FILTER):
            row_hours, hashes = zip(*old_rows[first : first + MAX_ROWS_PER_FILTER], strict=True)
            condition = (
                f"project = {project_id:d} AND {hour_sql} IN {sorted(set(row_hours))} "
                f"AND cityHash64(cityHash64({key}), {version}) IN {list(hashes)}"
            )
            filters.append(RowFilter(table, condition))
    return filters
