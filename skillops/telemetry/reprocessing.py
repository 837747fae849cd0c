"""Requests a reprocessing job (a `Resettlement`) and finds its spans. `ingest.process` runs the job."""

from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core.times import HOUR, to_datetime
from skillops.storage.clickhouse import client
from skillops.telemetry import periods
from skillops.telemetry.models import Resettlement, ResettlementState, TelemetryAudit
from skillops.telemetry.stored_spans import TraceHour

_IN_JOB = """
    project = %(project)s AND hour >= %(first_hour)s AND hour <= %(last_hour)s
    AND start_us >= %(start)s AND start_us < %(end)s AND stored_ns < %(stored_before)s
"""


@transaction.atomic
def request(
    *, project: Project, start: str = "", end: str = "", period: str = "", by: audit.By
) -> Resettlement:
    """Queue a job for the period, or for every stored trace. It replaces running jobs that it covers."""
    default_start = "" if period else "1970-01-01T00:00:00Z"
    start_us, end_us = periods.window(start=start or default_start, end=end, period=period, zone=project.zone)
    job = Resettlement(project=project, start_us=start_us or None, end_us=end_us if end else None)

    covered_jobs = Resettlement.unfinished().filter(project=project)
    if job.start_us is not None:
        covered_jobs = covered_jobs.filter(start_us__gte=job.start_us)
    if job.end_us is not None:
        covered_jobs = covered_jobs.filter(end_us__lte=job.end_us)
    covered_jobs.update(state=ResettlementState.REPLACED, finished_at=timezone.now())

    Project.objects.filter(pk=project.pk).update(generation=F("generation") + 1)
    job.save()
    bounds = {"start_time": job.start_us, "end_time": job.end_us}
    details = {name: to_datetime(us, project.zone) for name, us in bounds.items() if us is not None}
    audit.record(project, by, TelemetryAudit.REPROCESSING_REQUESTED, f"resettlement:{job.pk}", details)
    return job


def count_spans(job: Resettlement) -> int:
    return client.select_value(job.project_id, f"SELECT count() FROM spans WHERE {_IN_JOB}", _bounds(job))


def next_spans(job: Resettlement, limit: int) -> list[TraceHour]:
    """Return the trace id and hour of up to `limit` spans that follow the job's last finished trace."""
    values = {"hour": job.after_hour, "trace_id": job.after_trace_id, "limit": limit}
    sql = f"""
        SELECT trace_id, hour FROM spans
        WHERE {_IN_JOB} AND (hour > %(hour)s OR (hour = %(hour)s AND trace_id > %(trace_id)s))
        ORDER BY project, hour, trace_id LIMIT %(limit)s
    """
    return client.select(job.project_id, sql, _bounds(job) | values)


def _bounds(job: Resettlement) -> dict[str, Any]:
    start, end = job.start_us or 0, 2**63 - 1 if job.end_us is None else job.end_us
    hours = {"first_hour": start // HOUR, "last_hour": end // HOUR}
    return {"start": start, "end": end, "stored_before": job.stored_before_ns, **hours}
