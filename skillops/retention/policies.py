"""Choosing how long a project keeps traces and rollups. `expiry_steps` does the deleting."""

from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.core.times import DAY, HOUR
from skillops.retention import copies, queries
from skillops.retention.models import Retention, RetentionAudit

MAX_DAYS = 3650
DAYS_FIELDS = ("trace_days", "rollup_days")


@dataclass(frozen=True)
class ExpiryPreview:
    """What a new retention would delete at once. A time is None if nothing more would expire."""

    traces_before_us: int | None = None
    spans: int = 0
    suspects: int = 0
    feedback: int = 0
    verdicts: int = 0  # these are kept, without their copy of the request
    rollups_before_us: int | None = None
    rolled_up_calls: int = 0  # calls counted in the rollups that would be deleted


def get(project: Project) -> Retention:
    return Retention.objects.filter(project=project).first() or Retention(project=project)


def first_kept_hour(days: int | None) -> int:
    """The cutoff for this retention. Whole UTC days expire, so ClickHouse rewrites its files once a day."""
    return 0 if days is None else (times.now_us() // DAY - days) * (DAY // HOUR)


@transaction.atomic
def update(*, project: Project, trace_days: int | None, rollup_days: int | None, by: audit.By) -> Retention:
    """Set the retention in days. None means for ever."""
    validate(trace_days, rollup_days)
    policy = get_locked(project)
    before = audit.snapshot(policy, DAYS_FIELDS)
    policy.trace_days, policy.rollup_days = trace_days, rollup_days
    if changes := audit.changes(before, audit.snapshot(policy, DAYS_FIELDS)):
        advance_cutoffs(policy)
        policy.requested = policy.deleting  # so that the deletion counts in the status's `pending`
        policy.save()
        audit.record(project, by, RetentionAudit.RETENTION_CHANGED, project.subject, changes)
    return policy


def get_locked(project: Project) -> Retention:
    projects.lock(project)
    return Retention.objects.select_for_update().filter(project=project).first() or Retention(project=project)


def advance_cutoffs(policy: Retention) -> bool:
    """Move the cutoffs up to today's, without saving. Returns whether they moved."""
    before = policy.closed_hour, policy.rollups_closed_hour  # the first kept hours of traces and of rollups
    if (hour := first_kept_hour(policy.trace_days)) > policy.closed_hour:
        policy.closed_hour, policy.closed_at_us = hour, times.now_us()
    # Rollups never expire before traces, even if midnight has passed since the line above.
    hour = min(first_kept_hour(policy.rollup_days), policy.closed_hour)
    policy.rollups_closed_hour = max(policy.rollups_closed_hour, hour)
    return before != (policy.closed_hour, policy.rollups_closed_hour)


def validate(trace_days: int | None, rollup_days: int | None) -> None:
    for field, days in zip(DAYS_FIELDS, (trace_days, rollup_days), strict=True):
        if days is not None and not 1 <= days <= MAX_DAYS:
            raise InvalidRequest(_("Retention is 1 to %d days, or for ever.") % MAX_DAYS, field=field)
    if rollup_days is not None and (trace_days is None or rollup_days < trace_days):
        message = _("Hourly figures must be kept at least as long as traces.")
        raise InvalidRequest(message, field="rollup_days")


def newly_expired(project: Project, trace_days: int | None, rollup_days: int | None) -> tuple[int, int]:
    """The cutoff hours that this retention would set for traces and rollups, each 0 if it would not move."""
    validate(trace_days, rollup_days)
    policy, traces, rollups = get(project), first_kept_hour(trace_days), first_kept_hour(rollup_days)
    return traces * (traces > policy.closed_hour), rollups * (rollups > policy.rollups_closed_hour)


def preview(project: Project, trace_days: int | None, rollup_days: int | None) -> ExpiryPreview:
    trace_hour, rollup_hour = newly_expired(project, trace_days, rollup_days)
    suspects, feedback, verdicts = (rows.count() for rows in copies.older_than(project, trace_hour * HOUR))
    return ExpiryPreview(
        traces_before_us=trace_hour * HOUR or None,
        spans=trace_hour and queries.count_expired_spans(project.id, trace_hour),
        suspects=suspects,
        feedback=feedback,
        verdicts=verdicts,
        rollups_before_us=rollup_hour * HOUR or None,
        rolled_up_calls=rollup_hour and queries.count_expired_rollup_calls(project.id, rollup_hour),
    )
