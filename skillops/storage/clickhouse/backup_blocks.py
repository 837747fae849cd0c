"""A project's rows as blocks in ClickHouse's RowBinary format, for backups. Python never decodes a row."""

from collections.abc import Iterator

from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.tables import BUSY_HOURS_TABLE

BLOCK_BYTES = 32 * 1024 * 1024
# This table is not backed up: a materialized view, whose name has the same prefix, fills it from `spans`.
VIEW_TARGET = "trace_hours"

Columns = list[tuple[str, str]]  # each column's name and ClickHouse type


def tables() -> dict[str, Columns]:
    """Return the tables to back up, with their stored columns. A derived table comes before its source."""
    sql = """
        SELECT table, groupArray((name, type)) FROM system.columns
        WHERE database = currentDatabase() AND default_kind NOT IN ('MATERIALIZED', 'ALIAS')
            AND NOT startsWith(table, %(view)s)
        GROUP BY table HAVING countIf(name = 'project')
        ORDER BY table != %(first)s, table = 'spans', table
    """
    return dict(client.execute_admin(sql, {"view": VIEW_TARGET, "first": BUSY_HOURS_TABLE}))


def read(project_id: int, table: str, columns: Columns) -> Iterator[bytes]:
    sql = f"SELECT formatRow('RowBinary', {_column_list(columns)}) FROM {table} WHERE project = %(project)s"
    block = bytearray()
    for (row,) in client.stream(project_id, sql, as_bytes=True):
        block += row
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    if block:
        yield bytes(block)


def write(project_id: int, table: str, columns: Columns, block: bytes) -> None:
    sql = f"""
        INSERT INTO {table} ({_column_list(columns)})
        SELECT * FROM format(RowBinary, %(structure)s, assumeNotNull((SELECT rows FROM block)))
        WHERE project = %(project)s
    """
    values = {"structure": ", ".join(f"`{name}` {column_type}" for name, column_type in columns)}
    block_table = client.ExternalTable("block", [("rows", "String")], [(block,)])
    no_time_limit = {"max_execution_time": 0}
    client.select(project_id, sql, values, tables=[block_table], query_settings=no_time_limit)


def _column_list(columns: Columns) -> str:
    return ", ".join(f"`{name}`" for name, _ in columns)
