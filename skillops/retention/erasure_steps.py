"""The steps of an erasure. Each is safe to repeat, and is recorded only when it is complete.

A step never blocks: it raises `MustWait`, and is tried again at the next run of the task. What a step
learns for the later steps, such as the user's traces, goes in a `Checkpoint`, stored as `Erasure.clues`.
`since_us` is when the last step ended. To scrub is to rewrite files, so that deleted data leaves the disk.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core import escaped_json, jobs
from skillops.core.times import MINUTE, now_us, to_datetime, to_us
from skillops.quality.evals import case_fields, quotes
from skillops.quality.evals.models import Run
from skillops.quality.suspects.models import Scan
from skillops.retention import copies, end_users, erasures, ingest_filter, queries, vacuum
from skillops.retention.end_users import PREFIX_LENGTH, digester
from skillops.retention.models import Checkpoint, ErasedTrace, Erasure, RetentionAudit
from skillops.storage import queue
from skillops.storage.clickhouse import purging
from skillops.telemetry import periods
from skillops.telemetry.rollups import builder, busy_hours

logger = logging.getLogger(__name__)

State = Erasure.State
Wait = Erasure.Wait


class MustWait(Exception):
    def __init__(self, wait: Wait, detail: str = "") -> None:
        self.wait, self.detail = wait, detail


def run_due() -> None:
    """Take each erasure as far as it can go now."""
    due = Erasure.due().order_by("id")
    for pk in list(due.values_list("pk", flat=True)):
        while (job := Erasure.objects.get(pk=pk)).state in STEPS:
            with _recording_waits([job]):
                STEPS[job.state](job, Checkpoint.read(job.clues))
                continue
            break  # the step must wait, or it failed
    # One rewrite of the database's files serves all the erasures that have reached this step.
    if waiting := list(due.filter(state=State.SCRUBBING)):
        with _recording_waits(waiting):
            _scrub(waiting)
    _scrub_after_late_spans()


@contextmanager
def _recording_waits(waiting: Sequence[Erasure]) -> Iterator[None]:
    """Record what the erasures are waiting for, or their error. An erasure is never given up."""

    def record(wait: Wait, error: str = "", **other_fields: int) -> None:
        changed = [job.pk for job in waiting if other_fields or (job.waiting_for, job.error) != (wait, error)]
        Erasure.objects.filter(pk__in=changed).update(waiting_for=wait, error=error, **other_fields)

    try:
        yield
    except MustWait as pause:
        record(pause.wait, pause.detail)
    except Exception as error:
        if jobs.is_outage(error):
            record(Wait.STORAGE, str(error)[:500])
        else:
            logger.exception("Erasure %s failed while %s", waiting[0].pk, waiting[0].state)
            record(Wait.ERROR, jobs.describe_error(error, 500), retry_at_us=now_us() + MINUTE)


def _advance(job: Erasure, state: State, checkpoint: Checkpoint, **fields: Any) -> bool:
    """Move to the next state. Returns False if a worker has reopened the erasure meanwhile."""
    fields |= {"clues": checkpoint.stored, "since_us": now_us(), "waiting_for": "", "error": ""}
    return job.transition(state=state, revision=F("revision") + 1, **fields)


def _find(job: Erasure, checkpoint: Checkpoint) -> None:
    _resolve_id(job)
    _block_traces(job, checkpoint, _find_traces(job, periods.LATEST_US))


def _resolve_id(job: Erasure) -> None:
    """Pick the first spelling of the id that has data: a space may be a typing slip, or part of the id."""
    if len(spellings := end_users.spellings(job.user_id)) < 2:
        return
    user_id = next((form for form in spellings if erasures.has_or_had_data(job.project, form)), spellings[1])
    job.user_id, job.user_digest = user_id, digester(job.project_id)(user_id)
    job.still_listed = erasures.whitelists_with(job.project, user_id)
    job.save(update_fields=["user_id", "user_digest", "still_listed"])


def _find_traces(job: Erasure, before_us: int) -> set[str]:
    if not job.user_id:
        return set()
    # Search the queue first: a batch leaves the queue only once ClickHouse has its spans.
    queued_ids = ingest_filter.queued_traces_of_user(job.project_id, job.user_id, before_us)
    return queued_ids | queries.trace_ids_of_user(job.project_id, job.user_id, before_us)


def _block_traces(job: Erasure, checkpoint: Checkpoint, trace_ids: set[str]) -> None:
    """Record the traces as erased, so that the consumer drops their spans from now on."""
    digest, traces = digester(job.project_id), (job.traces or 0) + len(trace_ids - checkpoint.trace_ids)
    checkpoint.trace_ids |= trace_ids
    with transaction.atomic():
        # A new generation makes a worker that has already filtered its batch check again after writing.
        Project.objects.filter(pk=job.project_id).update(generation=F("generation") + 1)
        if _advance(job, State.DEQUEUING, checkpoint, traces=traces):
            rows = (ErasedTrace(project=job.project, erasure=job, digest=digest(key)) for key in trace_ids)
            ErasedTrace.objects.bulk_create(rows, batch_size=1000, ignore_conflicts=True)
    Erasure.objects.filter(pk=job.pk).update(since_us=now_us())  # now that workers can see the rows


def _dequeue(job: Erasure, checkpoint: Checkpoint) -> None:
    """Remove the traces from the queue, and learn from ClickHouse how to recognise their copies."""
    project_id, trace_ids, digest = job.project_id, checkpoint.trace_ids, digester(job.project_id)
    # Wait for earlier batches: a worker may hold one in memory, which rewriting the queue would not reach.
    if not queue.is_consumed(project_id, job.since_us):
        raise MustWait(Wait.QUEUE)
    checkpoint.hours |= queries.hours_of_traces(project_id, trace_ids)
    hours = sorted(checkpoint.hours)
    sessions = queries.sessions_of_traces(project_id, trace_ids, hours)
    # The user's sessions may have traces with no user id, as before signing in. All are stored by now.
    anonymous = queries.anonymous_traces(project_id, job.user_id, sessions, to_us(job.requested_at))
    if anonymous - trace_ids:
        _block_traces(job, checkpoint, anonymous)
        return
    ingest_filter.filter_queued(
        project_id,
        lambda spans: [span for span in spans if span.trace_id not in trace_ids],
        (trace_ids | {job.user_id}) - {""},
    )
    checkpoint.keys = queries.trace_keys(project_id, trace_ids)  # hashes of the trace ids
    checkpoint.sessions |= set(map(digest, sessions))
    texts = queries.text_prefixes(project_id, trace_ids, hours, quotes.MAX_REQUEST_LENGTH)
    checkpoint.openings |= {digest(copy[:PREFIX_LENGTH]) for text in texts for copy in _stored_forms(text)}
    requests = queries.request_prefixes(project_id, trace_ids, hours, quotes.MAX_REQUEST_LENGTH)
    copies.erase(job, checkpoint, requests)
    _advance(job, State.DELETING, checkpoint)


def _stored_forms(text: str) -> set[str]:
    """The forms in which a copy may hold this text. A case trims it and changes its line ends."""
    spellings = {text, escaped_json.readable(text)}
    return spellings | {case_fields.normalise_newlines(form.replace("\0", "")) for form in spellings}


def _delete(job: Erasure, checkpoint: Checkpoint) -> None:
    hours = sorted(checkpoint.hours)
    _purge(job, queries.trace_rows(job.project_id, checkpoint.keys, hours))
    copies.erase(job, checkpoint)
    # Rebuild busy hours before noting the time, or a later rollup could sum minutes that include the traces.
    if busy := busy_hours.recorded(job.project_id) & checkpoint.hours:
        builder.rebuild_hours(job.project_id, busy)
    checkpoint.recounted_ns, checkpoint.rebuilt = max(purging.server_clocks_ns()), False
    _advance(job, State.RECOUNTING, checkpoint)


def _recount(job: Erasure, checkpoint: Checkpoint) -> None:
    """Rebuild the hours' rollups, then delete the old rollups, since an emptied hour gets no new row."""
    hours = sorted(checkpoint.hours)
    if not checkpoint.rebuilt:
        if min(purging.server_clocks_ns()) <= checkpoint.recounted_ns:  # when the traces were gone
            raise MustWait(Wait.CLOCKS)
        builder.rebuild_hours(job.project_id, hours)
        checkpoint.rebuilt = True
        _advance(job, State.RECOUNTING, checkpoint)
        return
    _purge(job, queries.rollup_rows(job.project_id, hours, checkpoint.recounted_ns))
    # Wait for replaced parts even if no row was found: a trace may have expired or been merged just now.
    checkpoint.parts = purging.replaced_parts()
    _advance(job, State.PURGING, checkpoint)


def _purge(job: Erasure, rows: Sequence[purging.RowFilter]) -> None:
    if not (progress := purging.purge(f"erasure {job.pk}", rows)).gone:
        raise MustWait(Wait.MUTATION, progress.failure)


def _confirm(job: Erasure, checkpoint: Checkpoint) -> None:
    """Wait for whatever may still hold the traces, then search again before the user id is blanked."""
    project_id, hours, since = job.project_id, sorted(checkpoint.hours), to_datetime(job.since_us)
    if checkpoint.parts & purging.replaced_parts():
        purging.start_cleanup()
        raise MustWait(Wait.PARTS)  # ClickHouse's old data files are still on the disk
    if detached := purging.detached_parts():
        raise MustWait(Wait.DETACHED, ", ".join(detached)[:500])
    if not queue.is_consumed(project_id, job.since_us):
        raise MustWait(Wait.QUEUE)
    scanning = Scan.unfinished().filter(project=project_id, attempts__gt=0, requested_at__lte=since)
    evaluating = Run.unfinished().filter(project=project_id, started_at__lte=since)
    if scanning.exists() or evaluating.exists():
        raise MustWait(Wait.READERS)  # a scan or an eval may have read the traces

    # Search again because the root span, often the only span to name the user, is sent last.
    trace_ids = _find_traces(job, to_us(job.requested_at))
    rows = queries.trace_rows(project_id, checkpoint.keys, hours)
    rows += queries.rollup_rows(project_id, hours, checkpoint.recounted_ns)
    if trace_ids - checkpoint.trace_ids or any(map(purging.has_rows, rows)):
        _block_traces(job, checkpoint, trace_ids)
    else:
        copies.erase(job, checkpoint)
        _advance(job, State.SCRUBBING, Checkpoint(), user_id="")


STEPS: dict[str, Callable[[Erasure, Checkpoint], None]] = {
    State.FINDING: _find,
    State.DEQUEUING: _dequeue,
    State.DELETING: _delete,
    State.RECOUNTING: _recount,
    State.PURGING: _confirm,
}


def _scrub(waiting: Sequence[Erasure]) -> None:
    if not (queue.get().scrub() and vacuum.scrub(copies.MODELS_WITH_USER_DATA)):
        raise MustWait(Wait.FILES)
    for job in waiting:
        with transaction.atomic():
            if _advance(job, State.DONE, Checkpoint(), finished_at=timezone.now()):
                counts = audit.snapshot(job, Erasure.COUNTS)
                audit.record(job.project, audit.SERVER, RetentionAudit.ERASURE_FINISHED, job.subject, counts)


def _scrub_after_late_spans() -> None:
    """Scrub the queue's files again if an erased trace's span passed through them, at `late_us`."""
    late = Erasure.objects.filter(late_us__isnull=False).only("project", "late_us")
    if not (due := [job for job in late if queue.is_consumed(job.project_id, job.late_us or 0)]):
        return
    for project_id in {job.project_id for job in due}:
        ingest_filter.filter_parked(project_id)
    if queue.get().scrub():
        for job in due:
            Erasure.objects.filter(pk=job.pk, late_us=job.late_us).update(late_us=None)
