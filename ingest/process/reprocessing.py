"""Running reprocessing jobs (`Resettlement` rows) in short steps, each of which is safe to repeat."""

import logging
import time
from contextlib import suppress

from django.utils import timezone

from ingest.process import pipeline
from ingest.process.assembly import AssemblyRules
from skillops.accounts.models import Project
from skillops.core import jobs
from skillops.core.errors import QueryTooHeavy
from skillops.storage import queue
from skillops.telemetry import reprocessing, stored_spans
from skillops.telemetry.models import Resettlement, ResettlementState
from skillops.telemetry.rollups import builder

logger = logging.getLogger(__name__)

STEP_SPANS = 5000


def work() -> None:
    """Run one step of each job, again and again. Stop if spans are waiting in the queue: they come first."""
    while due_jobs := list(Resettlement.due().order_by("id")):
        advanced = [step(job) for job in due_jobs]
        project_ids = Project.objects.values_list("id", flat=True)
        if not all(advanced) or any(queue.get().backlog(project_id).pending for project_id in project_ids):
            return


def step(job: Resettlement) -> bool:
    """Reprocess the job's next spans. Returns False if that failed, and is to be tried again later."""
    if job.attempts >= job.MAX_ATTEMPTS:
        _give_up(job)
    elif job.claim():
        try:
            with job.refund_on_outage():  # an outage does not use up an attempt
                _advance(job)
        except Exception as error:
            if jobs.is_outage(error):
                raise
            logger.exception("Reprocessing job %s failed", job.id)
            job.transition(error=jobs.describe_error(error))  # `transition` saves the given fields
            return False
    return True


def _advance(job: Resettlement) -> None:
    # Load the rules first: a span that arrives too late for this step then gets these rules or newer ones.
    rules = AssemblyRules.load(job.project_id)
    if job.stored_before_ns is None:
        job.stored_before_ns = time.time_ns()
        job.transition(stored_before_ns=job.stored_before_ns, total_spans=reprocessing.count_spans(job))

    span_keys = reprocessing.next_spans(job, STEP_SPANS)  # (trace id, hour) of each span
    trace_ids = {trace_id for trace_id, _ in span_keys}
    trace_hours = stored_spans.trace_hours(job.project_id, trace_ids) if span_keys else []
    stale_hours = sorted({*job.stale_hours, *(hour for _, hour in trace_hours)})  # rollups to rebuild
    job.transition(stale_hours=stale_hours)
    pipeline.assemble_stored(job.project_id, trace_hours, rules)

    finished = len(span_keys) < STEP_SPANS
    trace_id, hour = span_keys[-1] if span_keys else (job.after_trace_id, job.after_hour)
    # A large hour takes many steps, so its rollups are rebuilt only when the job leaves it.
    if finished or hour != job.after_hour:
        builder.rebuild_hours(job.project_id, stale_hours)
        stale_hours = []
    final_state = {"state": ResettlementState.DONE, "finished_at": timezone.now()} if finished else {}
    job.transition(
        after_hour=hour,
        after_trace_id=trace_id,
        done_spans=job.done_spans + len(span_keys),
        stale_hours=stale_hours,
        attempts=0,
        error="",
        **final_state,
    )


def _give_up(job: Resettlement) -> None:
    error = job.error or f"The worker died {job.MAX_ATTEMPTS} times at the same step."
    logger.error("Gave up reprocessing job %s: %s", job.id, error)
    # Recorded first, since rebuilding may be the very thing that fails.
    job.fail(error)
    with suppress(QueryTooHeavy):
        builder.rebuild_hours(job.project_id, job.stale_hours)
