"""Keeping expired and erased spans out of storage, and finding and removing those that are in the queue."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import msgspec
from django.db import transaction

from skillops.core.times import HOUR, now_us
from skillops.retention.end_users import digester
from skillops.retention.models import Checkpoint, ErasedTrace, Erasure, Retention
from skillops.storage import queue
from skillops.storage.relational import query_batches
from skillops.telemetry.spans import Span

_decode = msgspec.msgpack.Decoder(list[Span]).decode
_encode = msgspec.msgpack.encode


def queued_traces_of_user(project_id: int, user_id: str, before_us: int) -> set[str]:
    trace_ids: set[str] = set()
    encoded_id = _encode(user_id)

    def collect(payload: bytes) -> None:
        for span in (encoded_id in payload and _decode_or_none(payload)) or ():
            if span.user_id == user_id and span.start_us < before_us:
                trace_ids.add(span.trace_id)

    queue.get().rewrite(project_id, collect)  # only reads, since `collect` returns None
    return trace_ids


def filter_queued(
    project_id: int, keep: Callable[[Sequence[Span]], Sequence[Span]], ids: Collection[str] = ()
) -> None:
    """Rewrite the project's batches with the spans that `keep` returns.

    A batch that cannot be decoded can never be stored either, so it is emptied if it holds one of `ids`.
    """

    def edit(payload: bytes) -> tuple[bytes, int] | None:
        if (spans := _decode_or_none(payload)) is None:
            return (b"", 0) if any(_encode(text) in payload for text in ids) else None
        remaining = keep(spans)
        return (_encode(remaining), len(remaining)) if len(remaining) < len(spans) else None

    queue.get().rewrite(project_id, edit)


def _decode_or_none(payload: bytes) -> list[Span] | None:
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def filter_spans(project_id: int, spans: Sequence[Span]) -> Sequence[Span]:
    """The spans that have neither expired nor been erased. Marks erasures that must scrub the queue again."""
    if not spans:
        return spans
    if hour := Retention.objects.filter(pk=project_id).values_list("frozen_hour", flat=True).first():
        spans = [span for span in spans if span.start_us >= hour * HOUR]
    if erasure_by_trace := erased_traces(project_id, {span.trace_id for span in spans}):
        Erasure.objects.filter(pk__in=set(erasure_by_trace.values())).update(late_us=now_us())
        spans = [span for span in spans if span.trace_id not in erasure_by_trace]
    return spans


def filter_parked(project_id: int) -> None:
    """Remove expired and erased spans from the parked batches, which the consumer never reads."""
    if queue.get().backlog(project_id).parked:
        filter_queued(project_id, partial(filter_spans, project_id))


def erased_traces(project_id: int, trace_ids: Collection[str]) -> dict[str, int]:
    """Which of these traces are erased, each with the id of its erasure."""
    erased = ErasedTrace.objects.filter(project_id=project_id)
    if not erased.exists():
        return {}
    id_by_digest = dict(zip(map(digester(project_id), trace_ids), trace_ids, strict=True))
    rows = erased.values_list("digest", "erasure_id")
    chunks = (rows.filter(digest__in=chunk) for chunk in query_batches(list(id_by_digest)))
    return {id_by_digest[digest]: erasure_id for chunk in chunks for digest, erasure_id in chunk}


def reopen_erasures(project_id: int, spans: Sequence[Span]) -> None:
    """Reopen each erasure that began after these spans were filtered, but before they were stored."""
    erased = erased_traces(project_id, {span.trace_id for span in spans})
    for erasure_id in set(erased.values()):
        _reopen(erasure_id, [span for span in spans if erased.get(span.trace_id) == erasure_id])


@transaction.atomic
def _reopen(erasure_id: int, spans: Sequence[Span]) -> None:
    """Add the spans' traces and hours to those that the erasure remembers, and make it repeat its steps."""
    job = Erasure.objects.select_for_update().get(pk=erasure_id)
    checkpoint = Checkpoint.read(job.clues)  # `clues` is the stored checkpoint
    checkpoint.trace_ids |= {span.trace_id for span in spans}
    checkpoint.hours |= {span.start_us // HOUR for span in spans}
    if job.state != Erasure.State.FINDING:
        job.state = Erasure.State.DEQUEUING
    job.clues, job.since_us, job.finished_at = checkpoint.stored, now_us(), None
    job.revision += 1  # makes a step that is in progress repeat
    job.save()
