"""Masking across requests: a value that one span's key gave away, in the spans that came before or after it.

Only the drain sees a whole trace. It knows each value by its fingerprint, which the masked span carries.
"""

from collections.abc import Collection, Iterable, Sequence

from ingest.common import masking
from skillops.accounts.models import Project
from skillops.core.times import HOUR, MINUTE, now_us, to_datetime
from skillops.masking import fingerprints, policies
from skillops.masking.models import Remasking
from skillops.quality.suspects import feedback
from skillops.retention import copy_masking, queries, queued_spans, vacuum
from skillops.storage import queue
from skillops.storage.clickhouse import purging
from skillops.telemetry import stored_spans, writer
from skillops.telemetry.queries import superseded
from skillops.telemetry.spans import Span

# Merges remove most unmasked copies within this time, and one mutation then serves all the rest.
PURGE_EVERY_US = 5 * MINUTE
MAX_REMEMBERED = 100_000

# Hashes of (stored span, fingerprints) with nothing left to mask. A growing trace is read again for each new
# span, and rewriting a span only to update its `searched_for` would cost more than the search.
_searched: set[int] = set()


def mask_incoming(project_id: int, spans: Sequence[Span]) -> Sequence[Span]:
    """The spans without the values that their traces have given away so far."""
    if not (masker := policies.current_masker(project_id)):
        return spans
    places = stored_spans.trace_hours(project_id, {span.trace_id for span in spans})
    known = fingerprints.by_trace(stored_spans.read_fingerprints(project_id, places))
    carried = fingerprints.by_trace(_carried(spans))
    wanted = known | {trace_id: each.union(known.get(trace_id, ())) for trace_id, each in carried.items()}
    # A note or a comment may hold a new value even where no stored span does.
    if grown := {trace_id for trace_id, _hour in places if wanted.get(trace_id) != known.get(trace_id)}:
        _record(project_id, grown, hours=())
    checksums = {trace_id: fingerprints.checksum(each) for trace_id, each in wanted.items()}
    # Intake has done this for a trace that came in one request.
    unsearched = {span.trace_id for span in spans if span.searched_for != checksums.get(span.trace_id, 0)}
    if not (wanted := {trace_id: wanted[trace_id] for trace_id in unsearched & wanted.keys()}):
        return spans
    masked = masking.mask_echoes(project_id, masker, spans, wanted)
    for span in masked:
        span.searched_for = checksums.get(span.trace_id, 0)
    return masked


def mask_feedback(project_id: int, spans: Sequence[Span]) -> None:
    """Feedback skips the queue, so its comment often arrives before the spans that give a value away."""
    feedback.mask_comments_on(project_id, list({span.trace_id for span in spans if span.fingerprints}))


def mask_stored(project_id: int, copies: Sequence[Span]) -> Sequence[Span]:
    """Given every stored copy of whole traces, store and add a masked copy of each span that needs one."""
    wanted = fingerprints.by_trace(_carried(copies))
    if not wanted or not (masker := policies.current_masker(project_id)):
        return copies
    checksums = {trace_id: fingerprints.checksum(each) for trace_id, each in wanted.items()}

    def search(span: Span) -> int:
        return hash((project_id, span.trace_id, span.span_id, span.stored_ns, checksums[span.trace_id]))

    spans = [
        span
        for span in _winners([one for one in copies if one.trace_id in wanted])
        if span.searched_for != checksums[span.trace_id] and search(span) not in _searched
    ]
    masked = masking.mask_echoes(project_id, masker, spans, wanted)
    if changed := [new for old, new in zip(spans, masked, strict=True) if new is not old]:
        trace_ids = {span.trace_id for span in changed}
        # Recorded first, so that a crash cannot leave an unmasked copy that nothing will purge.
        _record(project_id, trace_ids, {one.start_us // HOUR for one in copies if one.trace_id in trace_ids})
        writer.write(project_id, changed)
    if len(_searched) > MAX_REMEMBERED:
        _searched.clear()
    _searched.update(map(search, masked))
    return [*copies, *changed]


def _record(project_id: int, trace_ids: Collection[str], hours: Collection[int]) -> None:
    keys = queries.trace_keys(project_id, trace_ids)
    Remasking.objects.create(project_id=project_id, trace_keys=keys, hours=sorted(hours))


def purge_unmasked() -> None:
    """Delete the rows that `mask_stored` replaced, and mask what scans and members copied or noted."""
    # In whole periods, so that the work stays the same from tick to tick until it is done.
    until_us = now_us() // PURGE_EVERY_US * PURGE_EVERY_US
    due = Remasking.objects.filter(at_us__lt=until_us - PURGE_EVERY_US)
    for project in Project.objects.filter(pk__in=due.values("project")):
        # While its batch is queued, a trace may not have been settled again.
        if not queued_spans.is_consumed(project.id, until_us - PURGE_EVERY_US):
            continue
        jobs = due.filter(project=project)
        replaced = [job for job in jobs if job.hours]
        if replaced:
            hours = {hour for job in replaced for hour in job.hours}
            rows = superseded.find(project.id, _keys_in(replaced), hours, built_before_ns=until_us * 1000)
            if not purging.purge(f"remasking {project.id}", rows).gone:
                continue
        if copy_masking.is_being_copied(project, to_datetime(until_us)):
            continue
        # A comment or note is stored a moment before or after its job.
        noted = copy_masking.annotated_since(project, to_datetime(min(job.at_us for job in jobs) - MINUTE))
        copy_masking.mask(project, queries.locate_traces(project.id, _keys_in(jobs)), noted)
        # One try each: a log that is too busy to be emptied is soon overwritten.
        vacuum.empty_sqlite_log()
        if replaced:
            queue.get().scrub()
        jobs.delete()


def _keys_in(jobs: Iterable[Remasking]) -> set[int]:
    return {key for job in jobs for key in job.trace_keys}


def _carried(spans: Sequence[Span]) -> list[tuple[str, str]]:
    return [(span.trace_id, span.fingerprints) for span in spans if span.fingerprints]


def _winners(copies: Sequence[Span]) -> list[Span]:
    """The copies that ClickHouse will keep when it merges."""
    latest_first = sorted(copies, key=lambda span: -span.stored_ns)
    return list(
        {(span.trace_id, span.span_id, span.start_us // HOUR): span for span in latest_first}.values()
    )
