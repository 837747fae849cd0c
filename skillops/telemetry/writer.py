"""Writing spans and what is settled from them, and reading spans back by trace."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from skillops.storage.clickhouse import client
from skillops.telemetry.rows import TABLE_NAMES, TraceRows

# While ClickHouse sorts and syncs one table's rows, Python encodes the next one's.
_writers = ThreadPoolExecutor(4, "table-writer")


def write(project_id: int, rows: Sequence[msgspec.Struct]) -> None:
    if not rows:
        return
    row_type = type(rows[0])
    names: list[str] = []
    values: list[Sequence[Any]] = []
    blanks = _blanks(row_type)
    for name, column in zip(row_type.__struct_fields__, _transposed(rows), strict=True):
        # Most columns of most batches are wholly unknown or zero, which is also the table's default.
        if name not in blanks or column[0] != blanks[name] or column.count(column[0]) < len(column):
            names.append(name)
            values.append(column)
    client.insert(project_id, TABLE_NAMES[row_type], names, values)


@cache
def _blanks(row_type: type[msgspec.Struct]) -> dict[str, Any]:
    fields = msgspec.structs.fields(row_type)
    return {field.name: field.default for field in fields if field.default in ("", None, 0)}


def _transposed(rows: Sequence[msgspec.Struct]) -> list[list[Any]]:
    """In pieces that fit the processor's cache, which is three times as fast as all at once."""
    whole: list[list[Any]] = [[] for _ in rows[0].__struct_fields__]
    for first in range(0, len(rows), 128):
        piece = zip(*map(astuple, rows[first : first + 128]), strict=True)
        for column, part in zip(whole, piece, strict=True):
            column += part
    return whole


def write_trace_rows(project_id: int, settled: TraceRows) -> None:
    tables: list[Sequence[msgspec.Struct]] = [
        settled.calls,
        settled.model_calls,
        settled.summaries,
        settled.findings,
    ]
    writes = [_writers.submit(write, project_id, rows) for rows in tables if rows]
    wait(writes)  # so that none is still running when another's failure is raised
    for finished in writes:
        finished.result()
