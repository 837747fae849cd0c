"""Erasing an end user, step by step. A step never waits, is recorded last, and is safe to repeat."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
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
from skillops.retention import copies, end_users, erasures, ingest_filter, queries, queued_spans, vacuum
from skillops.retention.end_users import PREFIX_LENGTH, digester
from skillops.retention.models import Checkpoint, ErasedTrace, Erasure, RetentionAudit
from skillops.storage import queue
from skillops.storage.clickhouse import purging
from skillops.telemetry import periods
from skillops.telemetry.rollups import builder
from skillops.telemetry.rollups import busy_hours as busy

logger = logging.getLogger(__name__)

State = Erasure.State
Wait = Erasure.Wait


class MustWait(Exception):
    def __init__(self, wait: Wait, detail: str = "") -> None:
        self.wait, self.detail = wait, detail


def run_due() -> None:
    """Take each erasure as far as it can go now."""
    due = Erasure.due().order_by("id")
    for key in list(due.values_list("pk", flat=True)):
        while (job := Erasure.objects.get(pk=key)).state in STEPS:
            with _recording_waits([job]):
                STEPS[job.state](job, Checkpoint.read(job.clues))
                continue
            break
    # One rewrite of the database serves them all.
    if group := list(due.filter(state=State.SCRUBBING)):
        with _recording_waits(group):
            _scrub(group)
    _scrub_after_late_spans()


@contextmanager
def _recording_waits(group: Sequence[Erasure]) -> Iterator[None]:
    """An erasure never gives up. It says what it is waiting for."""

    def note(wait: Wait, error: str = "", **more: int) -> None:
        changed = [job.pk for job in group if more or (job.waiting_for, job.error) != (wait, error)]
        Erasure.objects.filter(pk__in=changed).update(waiting_for=wait, error=error, **more)

    try:
        yield
    except MustWait as pause:
        note(pause.wait, pause.detail)
    except Exception as error:
        if jobs.is_outage(error):
            note(Wait.STORAGE, str(error)[:500])
        else:
            logger.exception("Erasure %s failed while %s", group[0].pk, group[0].state)
            note(Wait.ERROR, jobs.describe_error(error, 500), retry_at_us=now_us() + MINUTE)


def _advance(job: Erasure, state: State, clues: Checkpoint, **fields: Any) -> bool:
    """False if a worker has sent the erasure back meanwhile."""
    fields |= {"state": state, "clues": clues.stored, "since_us": now_us(), "waiting_for": "", "error": ""}
    return job.transition(revision=F("revision") + 1, **fields)


def _find(job: Erasure, clues: Checkpoint) -> None:
    _resolve_id(job)
    _block_traces(job, clues, _find_traces(job, periods.LATEST_US))


def _resolve_id(job: Erasure) -> None:
    """A typed id may have gained a space, but a real one may have it too. So take the first that exists."""
    if len(spellings := end_users.spellings(job.user_id)) < 2:
        return
    meant = next((one for one in spellings if erasures.is_known(job.project, one)), spellings[1])
    job.user_id, job.user_digest = meant, digester(job.project_id)(meant)
    job.still_listed = erasures.whitelists_with(job.project, meant)
    job.save(update_fields=["user_id", "user_digest", "still_listed"])


def _find_traces(job: Erasure, before_us: int) -> set[str]:
    if not job.user_id:
        return set()
    # The queue first: a batch leaves it only once ClickHouse has its spans.
    found = queued_spans.user_trace_ids(job.project_id, job.user_id, before_us)
    return found | queries.trace_ids_of_user(job.project_id, job.user_id, before_us)


def _block_traces(job: Erasure, clues: Checkpoint, trace_ids: set[str]) -> None:
    """From here on the drain drops the traces' spans."""
    digest, traces = digester(job.project_id), (job.traces or 0) + len(trace_ids - clues.trace_ids)
    clues.trace_ids |= trace_ids
    with transaction.atomic():
        # Tells a worker that is past the sieve to look again once it has written.
        Project.objects.filter(pk=job.project_id).update(generation=F("generation") + 1)
        if _advance(job, State.DEQUEUING, clues, traces=traces):
            rows = (ErasedTrace(project=job.project, erasure=job, digest=digest(one)) for one in trace_ids)
            ErasedTrace.objects.bulk_create(rows, 1000, ignore_conflicts=True)
    Erasure.objects.filter(pk=job.pk).update(since_us=now_us())  # now that workers can see the rows


def _dequeue(job: Erasure, clues: Checkpoint) -> None:
    project_id, trace_ids, digest = job.project_id, clues.trace_ids, digester(job.project_id)
    # A worker may hold an earlier batch in memory. Rewriting it first would hide that it does.
    if not queued_spans.is_consumed(project_id, job.since_us):
        raise MustWait(Wait.QUEUE)
    clues.hours |= queries.hours_of_traces(project_id, trace_ids)
    hours = sorted(clues.hours)
    sessions = queries.sessions_of_traces(project_id, trace_ids, hours)
    # Such as what they asked before signing in. Only now are all of a session's earlier traces stored.
    unnamed = queries.anonymous_traces(project_id, job.user_id, sessions, to_us(job.requested_at))
    if unnamed - trace_ids:
        _block_traces(job, clues, unnamed)
        return
    queued_spans.filter_spans(
        project_id,
        lambda spans: [span for span in spans if span.trace_id not in trace_ids],
        (trace_ids | {job.user_id}) - {""},
    )
    clues.keys = queries.trace_keys(project_id, trace_ids)
    clues.sessions |= set(map(digest, sessions))
    texts = queries.text_prefixes(project_id, trace_ids, hours, quotes.MAX_REQUEST_LENGTH)
    clues.openings |= {digest(copy[:PREFIX_LENGTH]) for text in texts for copy in _stored_forms(text)}
    copies.erase(
        job, clues, queries.request_prefixes(project_id, trace_ids, hours, quotes.MAX_REQUEST_LENGTH)
    )
    _advance(job, State.DELETING, clues)


def _stored_forms(text: str) -> set[str]:
    """A case stores a turn trimmed, and with other line ends."""
    spellings = {text, escaped_json.readable(text)}
    return spellings | {case_fields.normalise_newlines(one.replace("\0", "")) for one in spellings}


def _delete(job: Erasure, clues: Checkpoint) -> None:
    hours = sorted(clues.hours)
    _purge(job, queries.trace_rows(job.project_id, clues.keys, hours))
    copies.erase(job, clues)
    # So that no worker can sum a busy hour from minutes that count the traces, once the time is noted.
    if busy_hours := busy.recorded(job.project_id) & clues.hours:
        builder.rebuild_hours(job.project_id, busy_hours)
    clues.recounted_ns, clues.rebuilt = max(purging.server_clocks_ns()), False
    _advance(job, State.RECOUNTING, clues)


def _recount(job: Erasure, clues: Checkpoint) -> None:
    """Build the hours anew, then delete their earlier builds: an hour with nothing left gets no new one."""
    hours = sorted(clues.hours)
    if not clues.rebuilt:
        if min(purging.server_clocks_ns()) <= clues.recounted_ns:
            raise MustWait(Wait.CLOCKS)
        builder.rebuild_hours(job.project_id, hours)
        clues.rebuilt = True
        _advance(job, State.RECOUNTING, clues)
        return
    _purge(job, queries.rollup_rows(job.project_id, hours, clues.recounted_ns))
    # Also with no row found: a trace may have expired, or been merged away, only a moment ago.
    clues.parts = purging.replaced_parts()
    _advance(job, State.PURGING, clues)


def _purge(job: Erasure, rows: Sequence[purging.RowFilter]) -> None:
    if not (progress := purging.purge(f"erasure {job.pk}", rows)).gone:
        raise MustWait(Wait.MUTATION, progress.failure)


def _confirm(job: Erasure, clues: Checkpoint) -> None:
    """Wait for whatever may still hold the traces, and look for them once more while the id is known."""
    project_id, hours, since = job.project_id, sorted(clues.hours), to_datetime(job.since_us)
    if clues.parts & purging.replaced_parts():
        purging.start_cleanup()
        raise MustWait(Wait.PARTS)
    if detached := purging.detached_parts():
        raise MustWait(Wait.DETACHED, ", ".join(detached)[:500])
    if not queued_spans.is_consumed(project_id, job.since_us):
        raise MustWait(Wait.QUEUE)
    scanning = Scan.unfinished().filter(project=project_id, attempts__gt=0, requested_at__lte=since)
    evaluating = Run.unfinished().filter(project=project_id, started_at__lte=since)
    if scanning.exists() or evaluating.exists():
        raise MustWait(Wait.READERS)

    # The root span, often the only one to name the user, is sent last.
    found = _find_traces(job, to_us(job.requested_at))
    rows = queries.trace_rows(project_id, clues.keys, hours)
    rows += queries.rollup_rows(project_id, hours, clues.recounted_ns)
    if found - clues.trace_ids or any(map(purging.has_rows, rows)):
        _block_traces(job, clues, found)
    else:
        copies.erase(job, clues)
        _advance(job, State.SCRUBBING, Checkpoint(), user_id="")


STEPS: dict[str, Callable[[Erasure, Checkpoint], None]] = {
    State.FINDING: _find,
    State.DEQUEUING: _dequeue,
    State.DELETING: _delete,
    State.RECOUNTING: _recount,
    State.PURGING: _confirm,
}


def _scrub(group: Sequence[Erasure]) -> None:
    if not (queue.get().scrub() and vacuum.scrub(copies.MODELS_WITH_USER_DATA)):
        raise MustWait(Wait.FILES)
    for job in group:
        with transaction.atomic():
            if _advance(job, State.DONE, Checkpoint(), finished_at=timezone.now()):
                counts = audit.snapshot(job, Erasure.COUNTS)
                audit.record(
                    project=job.project,
                    by=audit.SERVER,
                    action=RetentionAudit.ERASURE_FINISHED,
                    subject=job.subject,
                    details=counts,
                )


def _scrub_after_late_spans() -> None:
    """The drain has dropped them, but the queue's files had them first."""
    late = Erasure.objects.filter(late_us__isnull=False).values_list("pk", "project_id", "late_us")
    if not (due := [row for row in late if queued_spans.is_consumed(row[1], row[2] or 0)]):
        return
    for project_id in {project_id for _, project_id, _ in due}:
        if queue.get().backlog(project_id).parked:
            queued_spans.filter_spans(project_id, partial(ingest_filter.filter_spans, project_id))
    if queue.get().scrub():
        for key, _, late_us in due:
            Erasure.objects.filter(pk=key, late_us=late_us).update(late_us=None)
