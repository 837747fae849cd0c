"""Storing spans, and assembling every trace that they belong to. Safe to repeat and to run in parallel."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ingest.process import observed, remasking, repeated_model_calls, rereading, unlinked_calls
from ingest.process.assembly import AssemblyRules, assemble_all
from ingest.process.servers import SkillNames
from ingest.process.trace import coding_agents
from skillops.accounts.models import Project
from skillops.core.times import MINUTE
from skillops.retention import ingest_filter
from skillops.telemetry import stored_spans, writer
from skillops.telemetry.queries import trace_list
from skillops.telemetry.spans import Span

# Lets ClickHouse write the spans while Python assembles their traces.
_writer_thread = ThreadPoolExecutor(1, "span-writer")
# One round is usual. More are needed when a new pair displaces another, or when workers race.
MAX_PAIRING_ROUNDS = 8


def store_spans(project_id: int, spans: Sequence[Span]) -> set[int]:
    """Store and assemble the spans. Return the minutes whose rollups are now out of date."""
    # Read the generation before filtering out erased users. If an erasure starts in between, the loop at the
    # end sees the new generation.
    rules = AssemblyRules.load(project_id)
    if not (spans := ingest_filter.filter_spans(project_id, spans)):
        return set()
    spans = remasking.mask_incoming(project_id, spans)
    # `stored_ns` (the time of storing) counts up within each trace only, to keep the range too narrow for
    # another worker's timestamps to fall inside it.
    traces = _by_trace(spans)
    timestamps = range(now := time.time_ns(), now + max(map(len, traces.values())))
    for copies in traces.values():
        for span, timestamp in zip(copies, timestamps, strict=False):
            span.stored_ns = timestamp
    pending_write = _writer_thread.submit(writer.write, project_id, spans)
    try:
        # Most traces arrive whole, and need not be read back.
        skill_names = SkillNames(project_id, spans)
        rows = assemble_all(traces.values(), rules, skill_names)
        observed.record(project_id, spans, skill_names)
    finally:
        pending_write.result()
    remasking.mask_feedback(project_id, spans)

    # Find the traces that have other spans in storage. This comes after the write, so that if two workers
    # hold parts of one trace, at least one worker sees both parts.
    with_other_spans = stored_spans.trace_hours(project_id, traces, just_stored_ns=timestamps)
    if partial_ids := {trace_id for trace_id, _ in with_other_spans}:
        rows.calls = [row for row in rows.calls if row.trace_id not in partial_ids]
        rows.model_calls = [row for row in rows.model_calls if row.trace_id not in partial_ids]
        rows.summaries = [row for row in rows.summaries if row.trace_id not in partial_ids]
        rows.findings = [row for row in rows.findings if row.trace_id not in partial_ids]
    writer.write_trace_rows(project_id, rows)
    minutes = {span.start_us // MINUTE for span in spans}
    minutes |= assemble_stored(project_id, with_other_spans, rules)
    minutes |= _count_once(project_id, [s for s in spans if s.trace_id not in partial_ids], rules)

    # If reprocessing or an erasure started meanwhile, that job may have gone past these traces before
    # their spans were written.
    while _is_outdated(project_id, rules):
        rules = AssemblyRules.load(project_id)
        ingest_filter.reopen_erasures(project_id, spans)
        minutes |= assemble_stored(project_id, stored_spans.trace_hours(project_id, traces), rules)
    return minutes


def assemble_stored(
    project_id: int, trace_hours: Sequence[stored_spans.TraceHour], rules: AssemblyRules
) -> set[int]:
    """Assemble whole traces from their stored spans. Return the minutes whose rollups are now out of date."""
    spans = _read_whole(project_id, trace_hours)
    return _assemble_again(project_id, spans, rules) | _count_once(project_id, spans, rules)


def _read_whole(project_id: int, trace_hours: Sequence[stored_spans.TraceHour]) -> Sequence[Span]:
    """Return every copy of the traces' spans, after reading again those that an older release stored."""
    spans = ingest_filter.filter_spans(project_id, stored_spans.read_spans(project_id, trace_hours))
    if newer_copies := rereading.newer_copies(spans):
        writer.write(project_id, newer_copies)
    return [*spans, *newer_copies]


def _assemble_again(project_id: int, spans: Sequence[Span], rules: AssemblyRules) -> set[int]:
    if not spans:
        return set()
    skill_names = SkillNames(project_id, spans)
    masked = remasking.mask_stored(project_id, spans)
    partners = unlinked_calls.partners(project_id, masked)
    rows = assemble_all(_by_trace(masked).values(), rules, skill_names, again=True, partners=partners)
    observed.record(project_id, masked, skill_names)  # a late span may show whose definition it is
    writer.write_trace_rows(project_id, rows)
    if _is_outdated(project_id, rules):
        ingest_filter.reopen_erasures(project_id, spans)
    return {span.start_us // MINUTE for span in spans}


def _count_once(project_id: int, spans: Sequence[Span], rules: AssemblyRules) -> set[int]:
    """Count once what these traces share with others. Each write is checked, since workers may race."""
    minutes = _count_repeats_once(project_id, spans, rules)
    for _ in range(MAX_PAIRING_ROUNDS):
        if not (trace_ids := unlinked_calls.outdated_trace_ids(project_id, spans)):
            break
        spans = _read_whole(project_id, stored_spans.trace_hours(project_id, trace_ids))
        minutes |= _assemble_again(project_id, spans, rules) | _count_repeats_once(project_id, spans, rules)
    return minutes


def _count_repeats_once(project_id: int, spans: Sequence[Span], rules: AssemblyRules) -> set[int]:
    """Assemble together the traces that count the same calls or model calls, so that only one of them does.

    This comes after the write, so that if two workers each hold one such trace, at least one sees both.
    """
    minutes: set[int] = set()
    trace_ids: set[str] = set()
    while True:  # a trace that is assembled again may share another model call with a third
        found_ids = repeated_model_calls.stored_trace_ids(project_id, spans)
        found_ids |= trace_list.counterparts(project_id, coding_agents.counterpart_keys(spans))
        if found_ids <= trace_ids | {span.trace_id for span in spans}:  # they have been assembled together
            return minutes
        trace_ids |= found_ids
        spans = _read_whole(project_id, stored_spans.trace_hours(project_id, trace_ids))
        minutes |= _assemble_again(project_id, spans, rules)


def _is_outdated(project_id: int, rules: AssemblyRules) -> bool:
    return Project.objects.filter(pk=project_id, generation__gt=rules.generation).exists()


def _by_trace(spans: Iterable[Span]) -> dict[str, list[Span]]:
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return traces
