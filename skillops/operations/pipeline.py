"""One project's pipeline: its state, as the status page and the API show it, and replaying parked batches."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from django.db import transaction

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core import jobs
from skillops.core.errors import Unavailable
from skillops.operations import counters, stores
from skillops.operations.counters import RejectionSummary
from skillops.operations.models import OperationAudit
from skillops.operations.stores import StoreStatus
from skillops.storage import queue
from skillops.storage.clickhouse import diagnostics


@dataclass
class ProjectStatus:
    """A value is None while the store that it comes from is down."""

    stores: list[StoreStatus]
    rejections: list[RejectionSummary]
    unfinished_jobs: int
    worker_silence_s: float | None  # since any worker last ran
    worker_alive: bool = False
    queued_spans: int | None = None
    oldest_age_s: float | None = None  # how long the oldest queued span has waited
    parked: int | None = None  # the number of parked batches
    stored_spans: int | None = None
    stored_bytes: int | None = None


def project_status(project_id: int) -> ProjectStatus:
    wait_for_span_count = stores.start_with_timeout(partial(diagnostics.count_span_rows, project_id))
    wait_for_queue, wait_for_clickhouse = stores.start_queue([project_id]), stores.start_clickhouse()
    database, queue_status, nodes = stores.database(), wait_for_queue(), wait_for_clickhouse()
    silence_s = stores.worker_silence_s()
    rejections, unfinished_jobs = counters.recent_rejections(project_id), jobs.count_pending(project_id)
    status = ProjectStatus([queue_status, *nodes, database], rejections, unfinished_jobs, silence_s)
    status.worker_alive = stores.worker_alive(silence_s)
    if backlog := queue_status.backlogs.get(project_id):
        status.queued_spans, status.parked = backlog.pending, backlog.parked
        status.oldest_age_s = stores.oldest_age_s(backlog)
    if all(node.up for node in nodes):  # ClickHouse's nodes
        with suppress(Unavailable):
            status.stored_spans = wait_for_span_count()
            # Projects share ClickHouse's files, so estimate by the share of spans, counting each shard once.
            all_spans = sum({node.shard: node.server.spans for node in nodes if node.server}.values())
            share = min(status.stored_spans / all_spans, 1) if all_spans else 0
            status.stored_bytes = round(share * sum(node.stored_bytes or 0 for node in nodes))
    return status


def replay_parked(project: Project, by: audit.By, batch_id: int | None = None) -> int:
    """Queue one parked batch again, or all of the project's, and return how many."""
    if count := queue.get().replay(project.id, batch_id):
        subject = f"batch:{'all' if batch_id is None else batch_id}"
        with transaction.atomic():
            audit.record(project, by, OperationAudit.BATCH_REPLAYED, subject, {"batches": count})
    return count
