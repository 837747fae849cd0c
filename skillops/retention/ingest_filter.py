"""Keeping expired and erased spans out of storage, and finding and removing those that are in the queue."""

from collections.abc import Collection, Sequence
from functools import partial

from django.db import transaction

from skillops.core.times import HOUR, now_us
from skillops.retention import queued_spans
from skillops.retention.end_users import digester
from skillops.retention.models import Checkpoint, ErasedTrace, Erasure, Retention
from skillops.storage import queue
from skillops.storage.relational import query_batches
from skillops.telemetry.spans import Span


def filter_spans(project_id: int, spans: Sequence[Span]) -> Sequence[Span]:
    """The spans that have neither expired nor been erased. An erasure is told of its late spans."""
    if not spans:
        return spans
    if hour := Retention.objects.filter(pk=project_id).values_list("frozen_hour", flat=True).first():
        spans = [span for span in spans if span.start_us >= hour * HOUR]
    if late := erased_traces(project_id, {span.trace_id for span in spans}):
        Erasure.objects.filter(pk__in=set(late.values())).update(late_us=now_us())
        spans = [span for span in spans if span.trace_id not in late]
    return spans


def filter_parked(project_id: int) -> None:
    """Remove expired and erased spans from the parked batches, which the consumer does not get to."""
    if queue.get().backlog(project_id).parked:
        queued_spans.filter_queued(project_id, partial(filter_spans, project_id))


def erased_traces(project_id: int, trace_ids: Collection[str]) -> dict[str, int]:
    """The erased ones among these traces, each with the id of its erasure."""
    known = ErasedTrace.objects.filter(project_id=project_id)
    if not known.exists():
        return {}
    traces = dict(zip(map(digester(project_id), trace_ids), trace_ids, strict=True))
    rows = known.values_list("digest", "erasure_id")
    batches = (rows.filter(digest__in=batch) for batch in query_batches(list(traces)))
    return {traces[digest]: erasure_id for batch in batches for digest, erasure_id in batch}


def reopen_erasures(project_id: int, spans: Sequence[Span]) -> None:
    """Reopen each erasure that began after these spans were filtered, but before they were stored."""
    erased = erased_traces(project_id, {span.trace_id for span in spans})
    for erasure_id in set(erased.values()):
        _reopen(erasure_id, [span for span in spans if erased.get(span.trace_id) == erasure_id])


@transaction.atomic
def _reopen(erasure_id: int, spans: Sequence[Span]) -> None:
    """Add the spans' traces and hours to those that the erasure remembers, and make it repeat its steps."""
    job = Erasure.objects.select_for_update().get(pk=erasure_id)
    checkpoint = Checkpoint.read(job.clues)
    checkpoint.trace_ids |= {span.trace_id for span in spans}
    checkpoint.hours |= {span.start_us // HOUR for span in spans}
    if job.state != Erasure.State.FINDING:
        job.state = Erasure.State.DEQUEUING
    job.clues, job.since_us, job.finished_at = checkpoint.stored, now_us(), None
    job.revision += 1
    job.save()
