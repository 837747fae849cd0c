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
    found: set[str] = set()
    encoded_id = _encode(user_id)

    def collect(payload: bytes) -> None:
        for span in (encoded_id in payload and _decode_or_none(payload)) or ():
            if span.user_id == user_id and span.start_us < before_us:
                found.add(span.trace_id)

    queue.get().rewrite(project_id, collect)
    return found


def filter_queued(
    project_id: int, keep: Callable[[Sequence[Span]], Sequence[Span]], ids: Collection[str] = ()
) -> None:
    """Rewrite the project's batches with the spans that `keep` returns.

    A batch that cannot be decoded can never be stored either, so it is emptied if it holds one of `ids`.
    """

    def edit(payload: bytes) -> tuple[bytes, int] | None:
        if (spans := _decode_or_none(payload)) is None:
            return (b"", 0) if any(_encode(wanted) in payload for wanted in ids) else None
        rest = keep(spans)
        return (_encode(rest), len(rest)) if len(rest) < len(spans) else None

    queue.get().rewrite(project_id, edit)


def _decode_or_none(payload: bytes) -> list[Span] | None:
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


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
        filter_queued(project_id, partial(filter_spans, project_id))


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
