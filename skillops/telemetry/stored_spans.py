"""Reads stored spans back by trace. The table `trace_hours` says in which hours to look for each trace."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import islice

import msgspec

from skillops.core import times
from skillops.masking import fingerprints
from skillops.masking.masker import Masker
from skillops.masking.repeated_values import RepeatDetector
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.rows import column_list
from skillops.telemetry.spans import Span

SPANS_PER_BATCH = 1000

# A trace id and an hour in which that trace has spans. The `spans` table is sorted by both.
TraceHour = tuple[str, int]


def trace_hours(
    project_id: int, trace_ids: Collection[str], *, just_stored_ns: range = range(0)
) -> list[TraceHour]:
    """Return the hours in which each trace has spans.

    Leaves out a trace if all its spans have a `stored_ns` in `just_stored_ns`, as the caller has those spans.
    """
    rows = _stored_traces(project_id, trace_ids, just_stored_ns)
    return [(trace_id, hour) for trace_id, hours, _first_ns in rows for hour in hours]


def first_stored_at(project_id: int, trace_ids: Collection[str]) -> dict[str, datetime]:
    """When each trace's first span was stored, by the server's clock."""
    rows = _stored_traces(project_id, trace_ids, range(0))
    return {trace_id: times.to_datetime(first_ns // 1000) for trace_id, _hours, first_ns in rows}


def _stored_traces(
    project_id: int, trace_ids: Collection[str], just_stored_ns: range
) -> list[tuple[str, list[int], int]]:
    values = {"first": just_stored_ns.start, "last": just_stored_ns.stop}
    sql = """
        SELECT wanted.trace_id, found.hours, found.first_ns
        FROM wanted JOIN (
            SELECT trace_key, groupUniqArray(hour) AS hours, min(first_stored_ns) AS first_ns FROM trace_hours
            WHERE project = %(project)s AND trace_key IN (SELECT cityHash64(trace_id) FROM wanted)
            GROUP BY trace_key
            HAVING first_ns < %(first)s OR max(last_stored_ns) >= %(last)s
        ) AS found ON found.trace_key = cityHash64(wanted.trace_id)
    """
    id_table = ExternalTable.of_strings("wanted", "trace_id", trace_ids)
    return client.select(project_id, sql, values, tables=[id_table])


def select(
    project_id: int, sql: str, hours: Sequence[TraceHour], values: dict[str, object] | None = None
) -> list[tuple]:
    """Run a query that must limit itself to `hours` with the condition `(trace_id, hour) IN wanted`."""
    hour_table = ExternalTable("wanted", [("trace_id", "String"), ("hour", "UInt32")], hours)
    return client.select(project_id, sql, values, tables=[hour_table]) if hours else []


def read_spans(project_id: int, hours: Sequence[TraceHour]) -> list[Span]:
    """Return the traces' spans in no particular order, duplicates included."""
    sql = f"SELECT {column_list(Span)} FROM spans WHERE project = %(project)s AND (trace_id, hour) IN wanted"
    return [Span(*row) for row in select(project_id, sql, hours)]


def read_fingerprints(project_id: int, hours: Sequence[TraceHour]) -> list[tuple[str, str]]:
    """Return the trace id and the masking fingerprints of each span that has any."""
    sql = """
        SELECT DISTINCT trace_id, fingerprints FROM spans
        WHERE project = %(project)s AND (trace_id, hour) IN wanted AND fingerprints != ''
    """
    return select(project_id, sql, hours)


def batches_stored_since(project_id: int, since_ns: int) -> Iterator[tuple[bytes, int]]:
    """Yield the spans stored since then, as (payload, span count) pairs for the queue."""
    sql = f"SELECT {column_list(Span)} FROM spans WHERE project = %(project)s AND stored_ns >= {since_ns:d}"
    rows = client.stream(project_id, sql)
    while batch := [Span(*row) for row in islice(rows, SPANS_PER_BATCH)]:
        yield msgspec.msgpack.encode(batch), len(batch)


def repeat_detectors(
    project_id: int, masker: Masker, trace_ids: Collection[str]
) -> dict[str, RepeatDetector]:
    """Return, for each trace, a detector of the values that were masked in the trace's stored spans."""
    rows = read_fingerprints(project_id, trace_hours(project_id, trace_ids))
    by_trace = fingerprints.by_trace(rows)
    return {trace_id: RepeatDetector(masker, trace_id, by_trace.get(trace_id, ())) for trace_id in trace_ids}
