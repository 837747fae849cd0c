"""Storing spans and settling every trace that they touch. Safe to repeat, and beside other workers."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ingest.process import assembly, remasking
from ingest.process.assembly import AssemblyRules, assemble_all
from skillops.accounts.models import Project
from skillops.core.times import MINUTE
from skillops.retention import ingest_filter
from skillops.telemetry import stored_spans, writer
from skillops.telemetry.spans import Span

# Lets ClickHouse write the spans while Python settles them.
_writer = ThreadPoolExecutor(1, "span-writer")


def store_spans(project_id: int, spans: Sequence[Span]) -> set[int]:
    """Returns the minutes whose rollups are now out of date."""
    # Read before sieving: an erasure that the sieve misses has then raised the generation.
    rules = AssemblyRules.of(project_id)
    if not (spans := ingest_filter.filter_spans(project_id, spans)):
        return set()
    spans = remasking.mask_incoming(project_id, spans)
    # Numbered within each trace. The range is then too narrow for another worker's stamps to fall inside it.
    traces = _by_trace(spans)
    stamps = range(now := time.time_ns(), now + max(map(len, traces.values())))
    for copies in traces.values():
        for span, stamp in zip(copies, stamps, strict=False):
            span.stored_ns = stamp
    writing = _writer.submit(writer.write, project_id, spans)
    try:
        # Most traces arrive whole, and need not be read back.
        settled = assemble_all(traces.values(), rules)
    finally:
        writing.result()
    remasking.mask_feedback(project_id, spans)

    # Asked after writing, so that of two workers with parts of one trace, at least one sees both.
    known = stored_spans.trace_hours(project_id, traces, unless_only=stamps)
    if known:
        stale = {trace_id for trace_id, _ in known}
        settled.calls = [row for row in settled.calls if row.trace_id not in stale]
        settled.model_calls = [row for row in settled.model_calls if row.trace_id not in stale]
        settled.summaries = [row for row in settled.summaries if row.trace_id not in stale]
        settled.findings = [row for row in settled.findings if row.trace_id not in stale]
    writer.write_trace_rows(project_id, settled)
    minutes = {span.start_us // MINUTE for span in spans} | assemble_stored(project_id, known, rules)

    # A resettlement that was requested meanwhile may have passed these traces before the spans were written.
    while _outdated(project_id, rules):
        rules = AssemblyRules.of(project_id)
        ingest_filter.reopen_erasures(project_id, spans)
        minutes |= assemble_stored(project_id, stored_spans.trace_hours(project_id, traces), rules)
    return minutes


def assemble_stored(
    project_id: int, places: Sequence[stored_spans.TraceHour], rules: AssemblyRules
) -> set[int]:
    """Settle whole traces from storage, and return their minutes."""
    if not (spans := ingest_filter.filter_spans(project_id, stored_spans.read_spans(project_id, places))):
        return set()
    settled = assemble_all(_by_trace(remasking.mask_stored(project_id, spans)).values(), rules)
    assembly.retract_findings(settled)
    writer.write_trace_rows(project_id, settled)
    if _outdated(project_id, rules):
        ingest_filter.reopen_erasures(project_id, spans)
    return {span.start_us // MINUTE for span in spans}


def _outdated(project_id: int, rules: AssemblyRules) -> bool:
    return Project.objects.filter(pk=project_id, generation__gt=rules.generation).exists()


def _by_trace(spans: Iterable[Span]) -> dict[str, list[Span]]:
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return traces
