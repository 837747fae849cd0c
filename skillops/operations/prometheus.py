"""The metrics for Prometheus. All are read from storage, so every web process reports the same values."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from django.db import Error
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from skillops.accounts.models import Project
from skillops.operations import stores
from skillops.operations.counters import NO_PROJECT
from skillops.operations.middleware import BUCKETS_S
from skillops.operations.models import Reason, Tally
from skillops.operations.stores import StoreStatus

Totals = dict[str, dict[tuple[int, str], int]]  # by name, then project and labels

# The project slugs from the last scrape, so that the queue's metrics continue while the database is down.
_last_slugs: dict[int, str] = {}


class StorageCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        global _last_slugs
        totals: Totals = defaultdict(dict)
        try:
            _last_slugs = dict(Project.objects.values_list("id", "slug"))
            silence_s = stores.worker_silence_s()
            for tally in Tally.objects.all():  # each counter's total over all web processes
                totals[tally.name][tally.project_number, tally.labels] = tally.total
            database_up = True
        except Error:
            database_up = False
        slugs = _last_slugs
        wait_for_queue, wait_for_clickhouse = stores.start_queue(list(slugs)), stores.start_clickhouse()
        # If the database has just failed, asking it again would only wait for a second timeout.
        database = stores.database() if database_up else StoreStatus("database", "").failed("")
        queue = wait_for_queue()
        yield from _store_metrics([database, queue, *wait_for_clickhouse()])
        yield from _queue_metrics(queue, slugs)
        if database_up:
            alive = stores.worker_alive(silence_s)
            yield _gauge("worker_up", "1 if a worker has run within the last minute.", [], [(alive,)])
            yield from _intake_metrics(totals, slugs)
            yield from _request_metrics(totals)


def _gauge(name: str, help_text: str, labels: list[str], rows: Iterable[tuple]) -> Metric:
    family = GaugeMetricFamily(f"skillops_{name}", help_text, labels=labels)
    for *label_values, value in rows:
        if value is not None:
            family.add_metric(label_values, float(value))
    return family


def _store_metrics(statuses: list[StoreStatus]) -> Iterator[Metric]:
    for name, help_text, attribute in (
        ("store_up", "1 if the store answers.", "up"),
        ("store_used_bytes", "What SkillOps keeps in the store.", "stored_bytes"),
        ("store_free_bytes", "Room left on the store's disk, or in Redis's maxmemory.", "free_bytes"),
        ("store_size_bytes", "The size of the store's disk, or Redis's maxmemory.", "total_bytes"),
    ):
        rows = [(store.role, store.node, getattr(store, attribute)) for store in statuses]
        yield _gauge(name, help_text, ["store", "node"], rows)
    parts = [(store.node, store.server.max_parts) for store in statuses if store.server]
    yield _gauge("clickhouse_parts", "Active parts in the partition that has the most.", ["node"], parts)


def _queue_metrics(queue: StoreStatus, slugs: dict[int, str]) -> Iterator[Metric]:
    if queue.up:
        yield _gauge("queue_full", "1 while intake is refused for a full queue.", [], [(queue.full,)])
    for name, help_text, value_of in (
        ("queue_spans", "Spans accepted and not yet stored.", lambda backlog: backlog.pending),
        ("queue_age_seconds", "How long the oldest has waited.", stores.oldest_age_s),
        ("parked_batches", "Batches that could not be stored.", lambda backlog: backlog.parked),
    ):
        rows = [(slugs[project_id], value_of(backlog)) for project_id, backlog in queue.backlogs.items()]
        yield _gauge(name, help_text, ["project"], rows)


def _intake_metrics(totals: Totals, slugs: dict[int, str]) -> Iterator[Metric]:
    accepted = CounterMetricFamily("skillops_accepted_spans", "Spans queued.", labels=["project"])
    for project_id, slug in slugs.items():
        accepted.add_metric([slug], totals["accepted_spans"].get((project_id, ""), 0))
    yield accepted
    help_texts = {"spans": "Spans rejected alone.", "requests": "Intake requests refused whole."}
    for unit, help_text in help_texts.items():
        family = CounterMetricFamily(f"skillops_rejected_{unit}", help_text, labels=["project", "reason"])
        # Report zeros too, since increase() misses the first rejection of a series that starts above zero.
        for project_id, slug in ({NO_PROJECT: ""} | slugs).items():
            for reason in Reason:
                may_lack_project = reason in (Reason.UNAUTHENTICATED, Reason.UNAVAILABLE)
                if reason.unit == unit and (reason != Reason.UNAUTHENTICATED if slug else may_lack_project):
                    total = totals[f"rejected_{unit}"].get((project_id, reason.value), 0)
                    family.add_metric([slug, reason.value], total)
        yield family


def _request_metrics(totals: Totals) -> Iterator[Metric]:
    counts = CounterMetricFamily("skillops_requests", "Requests answered.", labels=["area", "status"])
    for (_, labels), total in totals["requests"].items():
        counts.add_metric(labels.split(), total)
    yield counts
    latency = HistogramMetricFamily("skillops_request_seconds", "Time to answer.", labels=["area"])
    for (_, area), spent_us in totals["request_us"].items():
        in_bucket = (totals["request_bucket"].get((NO_PROJECT, f"{area} {bound}"), 0) for bound in BUCKETS_S)
        buckets = zip(map(floatToGoString, BUCKETS_S), accumulate(in_bucket), strict=True)
        latency.add_metric([area], list(buckets), spent_us / 1e6)
    yield latency
