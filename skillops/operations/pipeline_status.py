"""How the pipeline is doing, as one project's members see it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from skillops.core import jobs, times
from skillops.core.errors import Unavailable
from skillops.operations import counters, stores, timeouts
from skillops.operations.counters import RejectionSummary
from skillops.operations.stores import StoreStatus
from skillops.storage.clickhouse import diagnostics


@dataclass
class ProjectStatus:
    """A figure is None while the store that knows it is down."""

    stores: list[StoreStatus]
    rejections: list[RejectionSummary]
    unfinished_jobs: int
    worker_silence_s: float | None
    worker_alive: bool
    queued_spans: int | None = None
    oldest_age_s: float | None = None
    parked: int | None = None
    stored_spans: int | None = None
    stored_bytes: int | None = None


def for_project(project_id: int) -> ProjectStatus:
    span_count = timeouts.start(stores.TIMEOUT_S, partial(diagnostics.count_span_rows, project_id))
    database, queue, nodes = stores.survey([project_id])
    silence_s = stores.worker_silence_s()
    report = ProjectStatus(
        [queue, *nodes, database],
        counters.recent_rejections(project_id),
        jobs.count_pending(project_id),
        silence_s,
        stores.worker_alive(silence_s),
    )
    if backlog := queue.backlogs.get(project_id):
        report.queued_spans, report.parked = backlog.pending, backlog.parked
        report.oldest_age_s = age_s(backlog.oldest_pending_us)
    if all(node.up for node in nodes):
        with suppress(Unavailable):
            report.stored_spans = span_count()
            # Projects share parts, so a project's bytes are its share of the spans. Replicas hold the same.
            everyone = sum({node.shard: node.server.spans for node in nodes if node.server}.values())
            share = min(report.stored_spans / everyone, 1) if everyone else 0
            report.stored_bytes = round(share * sum(node.stored_bytes or 0 for node in nodes))
    return report


def age_s(accepted_us: int | None) -> float:
    return max(times.now_us() - accepted_us, 0) / times.SECOND if accepted_us else 0
