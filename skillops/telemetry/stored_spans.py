from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

import msgspec

from skillops.core import times
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.rows import column_list
from skillops.telemetry.spans import Span


def _stored_traces(
    project_id: int, trace_ids: Collection[str], unless_only: range
) -> list[tuple[str, list[int], int]]:
    return client.select(
        project_id,
        """
        SELECT wanted.trace_id, found.hours, found.first_ns
        FROM wanted JOIN (
            SELECT trace_key, groupUniqArray(hour) AS hours, min(first_stored_ns) AS first_ns FROM trace_hours
            WHERE project = %(project)s AND trace_key IN (SELECT cityHash64(trace_id) FROM wanted)
            GROUP BY trace_key
            HAVING first_ns < %(first)s OR max(last_stored_ns) >= %(last)s
        ) AS found ON found.trace_key = cityHash64(wanted.trace_id)
        """,
        {"first": unless_only.start, "last": unless_only.stop},
        tables=[ExternalTable("wanted", [("trace_id", "String")], [(trace_id,) for trace_id in trace_ids])],
    )


TraceHour = tuple[str, int]


def trace_hours(
    project_id: int, trace_ids: Collection[str], *, unless_only: range = range(0)
) -> list[TraceHour]:
    """Where the traces have spans. Leaves out a trace whose every `stored_ns` is in `unless_only`."""
    rows = _stored_traces(project_id, trace_ids, unless_only)
    return [(trace_id, hour) for trace_id, hours, _first_ns in rows for hour in hours]


def first_stored_at(project_id: int, trace_ids: Collection[str]) -> dict[str, datetime]:
    """When each trace's first span was stored, by the server's clock."""
    rows = _stored_traces(project_id, trace_ids, range(0))
    return {trace_id: times.to_datetime(first_ns // 1000) for trace_id, _hours, first_ns in rows}


def read_spans(project_id: int, places: Sequence[TraceHour]) -> list[Span]:
    """Every stored copy, in no order."""
    if not places:
        return []
    rows = client.select(
        project_id,
        f"SELECT {column_list(Span)} FROM spans WHERE project = %(project)s AND (trace_id, hour) IN places",
        tables=[ExternalTable("places", [("trace_id", "String"), ("hour", "UInt32")], places)],
    )
    return [Span(*row) for row in rows]


def read_fingerprints(project_id: int, places: Sequence[TraceHour]) -> list[tuple[str, str]]:
    """The trace id and the fingerprints of the spans that have any."""
    if not places:
        return []
    return client.select(
        project_id,
        "SELECT DISTINCT trace_id, fingerprints FROM spans "
        "WHERE project = %(project)s AND (trace_id, hour) IN places AND fingerprints != ''",
        tables=[ExternalTable("places", [("trace_id", "String"), ("hour", "UInt32")], places)],
    )


def batches_stored_since(
    project_id: int, since_ns: int, per_batch: int = 1000
) -> Iterator[tuple[bytes, int]]:
    """The spans stored since then, as batches for the queue."""
    sql = f"SELECT {column_list(Span)} FROM spans WHERE project = %(project)s AND stored_ns >= {since_ns:d}"
    rows = client.stream(project_id, sql)
    while batch := [Span(*row) for _, row in zip(range(per_batch), rows, strict=False)]:
        yield msgspec.msgpack.encode(batch), len(batch)
