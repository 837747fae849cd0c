"""Masking across requests: a value that was masked in one span is also masked in the rest of its trace.

Intake sees one request, and only the consumer sees a whole trace. A value is recognised by the
fingerprint that the masked span carries, so the value itself is never stored. A span's `searched_for` is the
checksum of the fingerprints that it has been searched for.
"""

from collections.abc import Collection, Iterable, Sequence

from ingest.common import masking
from skillops.accounts.models import Project
from skillops.core.times import HOUR, MINUTE, now_us, to_datetime
from skillops.masking import fingerprints, policies
from skillops.masking.models import Remasking
from skillops.quality.suspects import feedback
from skillops.retention import copy_masking, queries, vacuum
from skillops.storage import queue
from skillops.storage.clickhouse import purging
from skillops.telemetry import stored_spans, writer
from skillops.telemetry.queries import superseded
from skillops.telemetry.spans import Span

# Merges remove most unmasked copies within this time, and one ClickHouse mutation then deletes the rest.
PURGE_EVERY_US = 5 * MINUTE
MAX_SEARCHED_CACHE = 100_000

# Hashes of (stored span, fingerprints) with nothing left to mask. A growing trace is read again for each new
# span, and rewriting a span only to update its `searched_for` would cost more than the search.
_searched_cache: set[int] = set()


def mask_incoming(project_id: int, spans: Sequence[Span]) -> Sequence[Span]:
    """Mask, in spans that are about to be stored, every value that their traces have had masked so far."""
    if not (masker := policies.current_masker(project_id)):
        return spans
    trace_hours = stored_spans.trace_hours(project_id, {span.trace_id for span in spans})
    stored_by_trace = fingerprints.by_trace(stored_spans.read_fingerprints(project_id, trace_hours))
    incoming = fingerprints.by_trace(_fingerprints_of(spans))
    by_trace = stored_by_trace | {key: incoming[key].union(stored_by_trace.get(key, ())) for key in incoming}
    # Schedule a purge for any new fingerprint: its value may be in a verdict's note or a feedback comment.
    if changed_ids := {
        trace_id for trace_id, _hour in trace_hours if by_trace.get(trace_id) != stored_by_trace.get(trace_id)
    }:
        _schedule_purge(project_id, changed_ids, hours=())
    checksums = {trace_id: fingerprints.checksum(by_trace[trace_id]) for trace_id in by_trace}
    # Intake has already searched a trace that came in one request.
    unsearched_ids = {span.trace_id for span in spans if span.searched_for != checksums.get(span.trace_id, 0)}
    if not (by_trace := {trace_id: by_trace[trace_id] for trace_id in unsearched_ids & by_trace.keys()}):
        return spans
    masked_spans = masking.mask_repeats(project_id, masker, spans, by_trace)
    for span in masked_spans:
        span.searched_for = checksums.get(span.trace_id, 0)
    return masked_spans


def mask_feedback(project_id: int, spans: Sequence[Span]) -> None:
    """Mask the traces' feedback comments. They skip the queue, so they often arrive before the spans."""
    feedback.mask_comments_on(project_id, list({span.trace_id for span in spans if span.fingerprints}))


def mask_stored(project_id: int, copies: Sequence[Span]) -> Sequence[Span]:
    """Store a masked copy of each span that repeats a masked value, and return all the copies.

    `copies` must hold every stored copy of the spans of whole traces.
    """
    by_trace = fingerprints.by_trace(_fingerprints_of(copies))
    if not by_trace or not (masker := policies.current_masker(project_id)):
        return copies
    checksums = {trace_id: fingerprints.checksum(by_trace[trace_id]) for trace_id in by_trace}

    def search_key(span: Span) -> int:
        return hash((project_id, span.trace_id, span.span_id, span.stored_ns, checksums[span.trace_id]))

    spans = [
        span
        for span in _surviving_copies([span for span in copies if span.trace_id in by_trace])
        if span.searched_for != checksums[span.trace_id] and search_key(span) not in _searched_cache
    ]
    masked_spans = masking.mask_repeats(project_id, masker, spans, by_trace)
    if new_copies := [new for old, new in zip(spans, masked_spans, strict=True) if new is not old]:
        trace_ids = {span.trace_id for span in new_copies}
        # Recorded first, so that a crash cannot leave an unmasked copy that nothing will purge.
        hours = {span.start_us // HOUR for span in copies if span.trace_id in trace_ids}
        _schedule_purge(project_id, trace_ids, hours)
        writer.write(project_id, new_copies)
    if len(_searched_cache) > MAX_SEARCHED_CACHE:
        _searched_cache.clear()
    _searched_cache.update(map(search_key, masked_spans))
    return [*copies, *new_copies]


def _schedule_purge(project_id: int, trace_ids: Collection[str], hours: Collection[int]) -> None:
    keys = queries.trace_keys(project_id, trace_ids)  # ClickHouse's hashes of the ids
    Remasking.objects.create(project_id=project_id, trace_keys=keys, hours=sorted(hours))


def purge_unmasked() -> None:
    """Delete the rows that `mask_stored` replaced, and mask the text that other features copied from them."""
    # Rounded to PURGE_EVERY_US, so that each run of the task continues the same work until it is done.
    until_us = now_us() // PURGE_EVERY_US * PURGE_EVERY_US
    due = Remasking.objects.filter(at_us__lt=until_us - PURGE_EVERY_US)
    for project in Project.objects.filter(pk__in=due.values("project")):
        # A trace whose batch is still queued may not have been assembled again yet.
        if not queue.is_consumed(project.id, until_us - PURGE_EVERY_US):
            continue
        remaskings = due.filter(project=project)
        # A Remasking without `hours` has no rows to delete, only copied text to mask.
        to_purge = [remasking for remasking in remaskings if remasking.hours]
        if to_purge:
            hours = {hour for remasking in to_purge for hour in remasking.hours}
            rows = superseded.find(project.id, _trace_keys(to_purge), hours, built_before_ns=until_us * 1000)
            if not purging.purge(f"remasking {project.id}", rows).gone:
                continue
        if copy_masking.may_store_unmasked_text(project, to_datetime(until_us)):
            continue
        # With a margin, as a comment or a verdict's note is stored just before or after its Remasking row.
        since = to_datetime(min(remasking.at_us for remasking in remaskings) - MINUTE)
        annotated = copy_masking.annotated_since(project, since)
        copy_masking.mask(project, queries.locate_traces(project.id, _trace_keys(remaskings)), annotated)
        # Tried only once: a write-ahead log that is too busy to be emptied is soon overwritten anyway.
        vacuum.empty_sqlite_log()
        if to_purge:
            queue.get().scrub()  # the queue's files may still hold the unmasked spans
        remaskings.delete()


def _trace_keys(remaskings: Iterable[Remasking]) -> set[int]:
    return {key for remasking in remaskings for key in remasking.trace_keys}


def _fingerprints_of(spans: Sequence[Span]) -> list[tuple[str, str]]:
    return [(span.trace_id, span.fingerprints) for span in spans if span.fingerprints]


def _surviving_copies(copies: Sequence[Span]) -> list[Span]:
    """The copies that ClickHouse will keep when it merges."""
    latest_first = sorted(copies, key=lambda span: -span.stored_ns)
    by_key = {(span.trace_id, span.span_id, span.start_us // HOUR): span for span in latest_first}
    return list(by_key.values())
