"""Deleting what has expired. Every step is safe to repeat, and none blocks.

Each step raises its own cutoff hour: close (intake refuses older spans), freeze their rollups, then delete.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import OperationalError, transaction
from django.db.models import F, QuerySet

from skillops.core import jobs
from skillops.core.errors import Unavailable
from skillops.retention import copies, ingest_filter, policies, queries
from skillops.retention.models import Checkpoint, Erasure, Retention
from skillops.storage import queue
from skillops.storage.clickhouse import purging
from skillops.telemetry.rollups import builder

logger = logging.getLogger(__name__)

State = Erasure.State


def run_due() -> None:
    due = []
    for policy in Retention.objects.select_related("project"):
        if policies.advance_cutoffs(policy):
            policy = _close(policy)
        if policy.frozen_hour < policy.closed_hour:
            with _recording_errors([policy]):
                _freeze(policy)
        if policy.deleting and policy.frozen_hour == policy.closed_hour:
            due.append(policy)
    if due:
        with _recording_errors(due):
            _delete(due)


@contextmanager
def _recording_errors(expiring: Sequence[Retention]) -> Iterator[None]:
    """Store a failure for the retention page, and log it once. The step is tried again."""
    try:
        yield
    except (Unavailable, OperationalError):
        raise
    except Exception as error:
        message = jobs.describe_error(error, 500)
        rows = Retention.objects.filter(pk__in=[policy.pk for policy in expiring])
        if rows.exclude(error=message).update(error=message):
            logger.exception("Deleting what has expired failed")


@transaction.atomic
def _close(unlocked_policy: Retention) -> Retention:
    """Advance the cutoffs again under the lock, since an admin may just have lengthened the retention."""
    policy = policies.get_locked(unlocked_policy.project)
    policies.advance_cutoffs(policy)
    policy.save()
    return policy


def _freeze(policy: Retention) -> None:
    """Freeze the expiring hours' rollups, once they include every accepted span and no erased span."""
    if not queue.is_consumed(policy.pk, policy.closed_at_us):
        return
    for job in policy.project.erasures.exclude(state__in=(State.PURGING, State.SCRUBBING, State.DONE)):
        hours = Checkpoint.read(job.clues).hours  # of the traces to erase; none until they are found
        if not hours or min(hours) < policy.closed_hour:
            return
    builder.freeze(policy.pk, policy.closed_hour)
    copies.expire(policy.project, policy.closed_hour)
    policy.frozen_hour = policy.closed_hour
    _row(policy).update(frozen_hour=policy.frozen_hour)


def _delete(expiring: Sequence[Retention]) -> None:
    """Delete the expired rows of all projects at once, since they share ClickHouse's files."""
    trace_cutoffs = {policy.pk: policy.frozen_hour for policy in expiring}
    rollup_cutoffs = {row.pk: row.rollups_closed_hour for row in expiring if row.rollups_closed_hour}
    progress = purging.purge("expiry", queries.expired_rows(trace_cutoffs, rollup_cutoffs))
    for policy in expiring:
        if progress.failure != policy.error:
            _row(policy).update(error=progress.failure)
        if progress.gone:
            _finish(policy)


def _finish(policy: Retention) -> None:
    ingest_filter.filter_parked(policy.pk)
    with transaction.atomic():
        row = _row(policy)
        row.update(deleted_hour=policy.frozen_hour, rollups_deleted_hour=policy.rollups_closed_hour)
        finished = row.filter(closed_hour=F("deleted_hour"), rollups_closed_hour=F("rollups_deleted_hour"))
        finished.update(requested=False)  # it no longer counts in the status's `pending`


def _row(policy: Retention) -> QuerySet[Retention]:
    return Retention.objects.filter(pk=policy.pk)
