"""Traces that are assembled together, and the columns that are left out when their rows are written."""

import random

import msgspec

from ingest.process.assembly import CHUNK_TRACES, AssemblyRules, assemble_all
from skillops.storage.clickhouse import client
from skillops.telemetry import rows, writer
from skillops.telemetry.rows import Call, FindingRow, ModelCall, TraceRows, TraceSummary
from skillops.telemetry.spans import Span
from tests.support.assembly import tangled_trace


def test_each_trace_gets_the_rows_that_it_gets_alone():
    traces = [tangled_trace(random.Random(seed)) for seed in range(2 * CHUNK_TRACES + 1)]
    alone = TraceRows()
    for copies in traces:
        own = assemble_all([copies], AssemblyRules())
        for table in ("calls", "model_calls", "findings", "summaries"):
            getattr(alone, table).extend(getattr(own, table))
    assert assemble_all(iter(traces), AssemblyRules()) == alone


def test_unknown_and_zero_are_stored_as_they_are(project):
    blank = [row_type("t", "s", 1) for row_type in (Span, Call, ModelCall, TraceSummary, FindingRow)]
    zero = [
        Span("zero", "s", 1, duration_ms=0, retryable=False, input_tokens=0, kind="", status=""),
        Call("zero", "s", 1, external_ms=0, confirmed=False),
        ModelCall("zero", "s", 1, input_tokens=0, cost_usd=0),
    ]
    for row in blank + zero:
        writer.write(project.id, [row])
        columns, table = rows.column_list(type(row)), rows.TABLE_NAMES[type(row)]
        sql = f"SELECT {columns} FROM {table} WHERE project = %(project)s"
        stored = client.select(project.id, f"{sql} AND trace_id = %(id)s", {"id": row.trace_id})
        assert stored == [msgspec.structs.astuple(row)]
