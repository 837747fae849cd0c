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
from skillops.core import escaped_json
from skillops.core.times import MINUTE, now_us, to_datetime, to_us
from skillops.evals import case_fields, quotes
from skillops.evals.models import Run
from skillops.lifetime import copies, end_users, erasures, queued, scrubbing, sieve
from skillops.lifetime.clues import OPENING, Clues, digester
from skillops.lifetime.models import ErasedTrace, Erasure
from skillops.storage import queue
from skillops.storage.clickhouse import purging
from skillops.storage.clickhouse.errors import is_outage
from skillops.suspects import scans
from skillops.telemetry import periods
from skillops.telemetry.queries import user_data
from skillops.telemetry.rollups import builder
from skillops.telemetry.rollups import busy_hours as busy

logger = logging.getLogger(__name__)

State = Erasure.State
Wait = Erasure.Wait


class NotYet(Exception):
    def __init__(self, wait: Wait, detail: str = "") -> None:
        self.wait, self.detail = wait, detail


def work() -> None:
    """Take each erasure as far as it can go now."""
    due = erasures.unfinished().filter(retry_at_us__lte=now_us()).order_by("id")
    for key in list(due.values_list("pk", flat=True)):
        while (job := Erasure.objects.get(pk=key)).state in STEPS:
            with _noting([job]):
                STEPS[job.state](job, Clues.read(job.clues))
                continue
            break
    # One rewrite of the database serves them all.
    if jobs := list(due.filter(state=State.SCRUBBING)):
        with _noting(jobs):
            _scrub(jobs)
    _scrub_after_late_spans()


@contextmanager
def _noting(jobs: Sequence[Erasure]) -> Iterator[None]:
    """An erasure never gives up. It says what it is waiting for."""

    def note(wait: Wait, error: str = "", **more: int) -> None:
        changed = [job.pk for job in jobs if more or (job.waiting_for, job.error) != (wait, error)]
        Erasure.objects.filter(pk__in=changed).update(waiting_for=wait, error=error, **more)

    try:
        yield
    except NotYet as pause:
        note(pause.wait, pause.detail)
    except Exception as error:
        if is_outage(error):
            note(Wait.STORAGE, str(error)[:500])
        else:
            logger.exception("Erasure %s failed while %s", jobs[0].pk, jobs[0].state)
            said = f"{type(error).__name__}: {error}".partition("Stack trace")[0][:500]
            note(Wait.ERROR, said, retry_at_us=now_us() + MINUTE)


def _move(job: Erasure, state: State, clues: Clues, **fields: Any) -> bool:
    """False if a worker has sent the erasure back meanwhile."""
    fields |= {"state": state, "clues": clues.stored, "since_us": now_us(), "waiting_for": "", "error": ""}
    return bool(
        Erasure.objects.filter(pk=job.pk, revision=job.revision).update(revision=F("revision") + 1, **fields)
    )


def _find(job: Erasure, clues: Clues) -> None:
    _resolve_id(job)
    _bar(job, clues, _search(job, periods.LATEST_US))


def _resolve_id(job: Erasure) -> None:
    """A typed id may have gained a space, but a real one may have it too. So take the first that exists."""
    if len(spellings := end_users.spellings(job.user_id)) < 2:
        return
    meant = next((one for one in spellings if erasures.is_known(job.project, one)), spellings[1])
    job.user_id, job.user_digest = meant, digester(job.project_id)(meant)
    job.still_listed = erasures.lists_with(job.project, meant)
    job.save(update_fields=["user_id", "user_digest", "still_listed"])


def _search(job: Erasure, before_us: int) -> set[str]:
    if not job.user_id:
        return set()
    # The queue first: a batch leaves it only once ClickHouse has its spans.
    found = queued.traces_of(job.project_id, job.user_id, before_us)
    return found | user_data.trace_ids_of_user(job.project_id, job.user_id, before_us)


def _bar(job: Erasure, clues: Clues, trace_ids: set[str]) -> None:
    """From here on the drain drops the traces' spans."""
    digest, traces = digester(job.project_id), (job.traces or 0) + len(trace_ids - clues.trace_ids)
    clues.trace_ids |= trace_ids
    with transaction.atomic():
        # Tells a worker that is past the sieve to look again once it has written.
        Project.objects.filter(pk=job.project_id).update(generation=F("generation") + 1)
        if _move(job, State.DEQUEUING, clues, traces=traces):
            rows = (ErasedTrace(project=job.project, erasure=job, digest=digest(one)) for one in trace_ids)
            ErasedTrace.objects.bulk_create(rows, 1000, ignore_conflicts=True)
    Erasure.objects.filter(pk=job.pk).update(since_us=now_us())  # now that workers can see the rows


def _dequeue(job: Erasure, clues: Clues) -> None:
    project_id, trace_ids, digest = job.project_id, clues.trace_ids, digester(job.project_id)
    # A worker may hold an earlier batch in memory. Rewriting it first would hide that it does.
    if not queued.drained(project_id, job.since_us):
        raise NotYet(Wait.QUEUE)
    clues.hours |= user_data.hours_of_traces(project_id, trace_ids)
    hours = sorted(clues.hours)
    sessions = user_data.sessions_of_traces(project_id, trace_ids, hours)
    # Such as what they asked before signing in. Only now are all of a session's earlier traces stored.
    unnamed = user_data.anonymous_traces(project_id, job.user_id, sessions, to_us(job.requested_at))
    if unnamed - trace_ids:
        _bar(job, clues, unnamed)
        return
    queued.sift(
        project_id,
        lambda spans: [span for span in spans if span.trace_id not in trace_ids],
        (trace_ids | {job.user_id}) - {""},
    )
    clues.keys = user_data.trace_keys(project_id, trace_ids)
    clues.sessions |= set(map(digest, sessions))
    texts = user_data.text_prefixes(project_id, trace_ids, hours, quotes.READ)
    clues.openings |= {digest(copy[:OPENING]) for text in texts for copy in _as_copied(text)}
    copies.erase(job, clues, user_data.request_prefixes(project_id, trace_ids, hours, quotes.READ))
    _move(job, State.DELETING, clues)


def _as_copied(text: str) -> set[str]:
    """A case stores a turn trimmed, and with other line ends."""
    spellings = {text, escaped_json.readable(text)}
    return spellings | {case_fields.normalised(one.replace("\0", "")) for one in spellings}


def _delete(job: Erasure, clues: Clues) -> None:
    hours = sorted(clues.hours)
    _purge(job, user_data.trace_rows(job.project_id, clues.keys, hours))
    copies.erase(job, clues)
    # So that no worker can sum a busy hour from minutes that count the traces, once the time is noted.
    if busy_hours := busy.recorded(job.project_id) & clues.hours:
        builder.rebuild_hours(job.project_id, busy_hours)
    clues.recounted_ns, clues.rebuilt = max(purging.server_clocks_ns()), False
    _move(job, State.RECOUNTING, clues)


def _recount(job: Erasure, clues: Clues) -> None:
    """Build the hours anew, then delete their earlier builds: an hour with nothing left gets no new one."""
    hours = sorted(clues.hours)
    if not clues.rebuilt:
        if min(purging.server_clocks_ns()) <= clues.recounted_ns:
            raise NotYet(Wait.CLOCKS)
        builder.rebuild_hours(job.project_id, hours)
        clues.rebuilt = True
        _move(job, State.RECOUNTING, clues)
        return
    _purge(job, user_data.rollup_rows(job.project_id, hours, clues.recounted_ns))
    # Also with no row found: a trace may have expired, or been merged away, only a moment ago.
    clues.parts = purging.replaced_parts()
    _move(job, State.PURGING, clues)


def _purge(job: Erasure, rows: Sequence[purging.RowFilter]) -> None:
    if not (progress := purging.purge(f"erasure {job.pk}", rows)).gone:
        raise NotYet(Wait.MUTATION, progress.failure)


def _confirm(job: Erasure, clues: Clues) -> None:
    """Wait for whatever may still hold the traces, and look for them once more while the id is known."""
    project_id, hours, since = job.project_id, sorted(clues.hours), to_datetime(job.since_us)
    if clues.parts & purging.replaced_parts():
        purging.start_cleanup()
        raise NotYet(Wait.PARTS)
    if detached := purging.detached_parts():
        raise NotYet(Wait.DETACHED, ", ".join(detached)[:500])
    if not queued.drained(project_id, job.since_us):
        raise NotYet(Wait.QUEUE)
    scanning = scans.pending().filter(project=project_id, attempts__gt=0, requested_at__lte=since)
    evaluating = Run.objects.filter(project=project_id, result=Run.Result.RUNNING, started_at__lte=since)
    if scanning.exists() or evaluating.exists():
        raise NotYet(Wait.READERS)

    # The root span, often the only one to name the user, is sent last.
    found = _search(job, to_us(job.requested_at))
    rows = user_data.trace_rows(project_id, clues.keys, hours)
    rows += user_data.rollup_rows(project_id, hours, clues.recounted_ns)
    if found - clues.trace_ids or any(map(purging.has_rows, rows)):
        _bar(job, clues, found)
    else:
        copies.erase(job, clues)
        _move(job, State.SCRUBBING, Clues(), user_id="")


STEPS: dict[str, Callable[[Erasure, Clues], None]] = {
    State.FINDING: _find,
    State.DEQUEUING: _dequeue,
    State.DELETING: _delete,
    State.RECOUNTING: _recount,
    State.PURGING: _confirm,
}


def _scrub(jobs: Sequence[Erasure]) -> None:
    if not (queue.get().scrub() and scrubbing.scrub(copies.HOLDERS)):
        raise NotYet(Wait.FILES)
    for job in jobs:
        with transaction.atomic():
            if _move(job, State.DONE, Clues(), finished_at=timezone.now()):
                counts = audit.snapshot(job, Erasure.COUNTS)
                audit.record(
                    project=job.project,
                    by=audit.SERVER,
                    action="erasure.finished",
                    subject=job.subject,
                    details=counts,
                )


def _scrub_after_late_spans() -> None:
    """The drain has dropped them, but the queue's files had them first."""
    late = Erasure.objects.filter(late_us__isnull=False).values_list("pk", "project_id", "late_us")
    if not (due := [row for row in late if queued.drained(row[1], row[2] or 0)]):
        return
    for project_id in {project_id for _, project_id, _ in due}:
        if queue.get().backlog(project_id).parked:
            queued.sift(project_id, partial(sieve.kept, project_id))
    if queue.get().scrub():
        for key, _, late_us in due:
            Erasure.objects.filter(pk=key, late_us=late_us).update(late_us=None)
