"""A project's rows as blocks in ClickHouse's RowBinary format, for backups. Python never decodes a row."""

from collections.abc import Iterator

import msgspec

from skillops.telemetry import clickhouse
from skillops.telemetry.busy import TABLE
from skillops.telemetry.spans import Span
from skillops.telemetry.store import columns

BLOCK_BYTES = 32 * 1024 * 1024
# Filled from `spans` by a view.
FED = "trace_hours"

Columns = list[tuple[str, str]]


def tables() -> dict[str, Columns]:
    """Every table of projects' data, with its stored columns. Each comes before those it is derived from."""
    found = clickhouse.administer(
        """
        SELECT table, groupArray((name, type)) FROM system.columns
        WHERE database = currentDatabase() AND default_kind NOT IN ('MATERIALIZED', 'ALIAS')
            AND NOT startsWith(table, %(fed)s)
        GROUP BY table HAVING countIf(name = 'project')
        ORDER BY table != %(first)s, table = 'spans', table
        """,
        {"fed": FED, "first": TABLE},
    )
    return dict(found)


def read(project_id: int, table: str, columns: Columns) -> Iterator[bytes]:
    sql = f"SELECT formatRow('RowBinary', {_names(columns)}) FROM {table} WHERE project = %(project)s"
    block = bytearray()
    for (row,) in clickhouse.stream(project_id, sql, as_bytes=True):
        block += row
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    if block:
        yield bytes(block)


def write(project_id: int, table: str, columns: Columns, block: bytes) -> None:
    clickhouse.select(
        project_id,
        f"""
        INSERT INTO {table} ({_names(columns)})
        SELECT * FROM format(RowBinary, %(structure)s, assumeNotNull((SELECT rows FROM block)))
        WHERE project = %(project)s
        """,
        {"structure": ", ".join(f"`{name}` {kind}" for name, kind in columns)},
        tables=[clickhouse.Table("block", [("rows", "String")], [(block,)])],
        tuning={"max_execution_time": 0},
    )


def stored_since(project_id: int, since_ns: int, per_batch: int = 1000) -> Iterator[tuple[bytes, int]]:
    """The spans stored since then, as batches for the queue."""
    sql = f"SELECT {columns(Span)} FROM spans WHERE project = %(project)s AND stored_ns >= {since_ns:d}"
    rows = clickhouse.stream(project_id, sql)
    while batch := [Span(*row) for _, row in zip(range(per_batch), rows, strict=False)]:
        yield msgspec.msgpack.encode(batch), len(batch)


def _names(columns: Columns) -> str:
    return ", ".join(f"`{name}`" for name, _ in columns)
