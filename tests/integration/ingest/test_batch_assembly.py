"""Assembling many traces at once, and storing rows whose columns are unknown or zero."""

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
    assembled_separately = TraceRows()
    for copies in traces:
        trace_rows = assemble_all([copies], AssemblyRules())
        for table in ("calls", "model_calls", "findings", "summaries"):
            getattr(assembled_separately, table).extend(getattr(trace_rows, table))
    assert assemble_all(iter(traces), AssemblyRules()) == assembled_separately


def test_unknown_and_zero_are_stored_as_they_are(project):
    default_rows = [
        row_type("t", "s", start_us=1) for row_type in (Span, Call, ModelCall, TraceSummary, FindingRow)
    ]
    zero_rows = [
        Span("zero", "s", start_us=1, duration_ms=0, retryable=False, input_tokens=0, kind="", status=""),
        Call("zero", "s", start_us=1, external_ms=0, confirmed=False),
        ModelCall("zero", "s", start_us=1, input_tokens=0, cost_usd=0),
    ]
    for row in default_rows + zero_rows:
        writer.write(project.id, [row])
        columns, table = rows.column_list(type(row)), rows.TABLE_NAMES[type(row)]
        sql = f"SELECT {columns} FROM {table} WHERE project = %(project)s"
        stored = client.select(project.id, f"{sql} AND trace_id = %(id)s", {"id": row.trace_id})
        assert stored == [msgspec.structs.astuple(row)]
