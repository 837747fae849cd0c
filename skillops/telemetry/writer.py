"""Writes spans and derived rows to ClickHouse."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from skillops.storage.clickhouse import client
from skillops.telemetry.rows import TABLE_NAMES, TraceRows

# While ClickHouse sorts and syncs one table's rows, Python encodes the next table's rows.
_writers = ThreadPoolExecutor(4, "table-writer")


def write(project_id: int, rows: Sequence[msgspec.Struct]) -> None:
    """Insert rows of one type into its table."""
    if not rows:
        return
    row_type = type(rows[0])
    columns = dict(zip(row_type.__struct_fields__, _transpose(rows), strict=True))
    # Most columns of most batches are all empty or zero. That is the table's default, so they are not sent.
    for name, default in _empty_defaults(row_type).items():
        if columns[name][0] == default and columns[name].count(default) == len(rows):
            del columns[name]
    client.insert(project_id, TABLE_NAMES[row_type], list(columns), list(columns.values()))


def _transpose(rows: Sequence[msgspec.Struct]) -> list[list[Any]]:
    """Turn rows into columns, 128 rows at a time. Those fit the processor's cache, which is much faster."""
    columns: list[list[Any]] = [[] for _ in rows[0].__struct_fields__]
    for first in range(0, len(rows), 128):
        parts = zip(*map(astuple, rows[first : first + 128]), strict=True)
        for column, part in zip(columns, parts, strict=True):
            column += part
    return columns


def write_trace_rows(project_id: int, trace_rows: TraceRows) -> None:
    writes = [_writers.submit(write, project_id, rows) for rows in astuple(trace_rows) if rows]
    wait(writes)  # so that no write is still running when another write's failure is raised
    for future in writes:
        future.result()


@cache
def _empty_defaults(row_type: type[msgspec.Struct]) -> dict[str, Any]:
    fields = msgspec.structs.fields(row_type)
    return {field.name: field.default for field in fields if field.default in ("", None, 0)}
