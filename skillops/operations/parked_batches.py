"""Replays parked batches, with an audit entry."""

from django.db import transaction

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.operations.models import OperationAudit
from skillops.storage import queue


def replay(project: Project, by: audit.By, batch_id: int | None = None) -> int:
    """Queue one parked batch again, or all of the project's, and return how many."""
    if count := queue.get().replay(project.id, batch_id):
        subject = f"batch:{'all' if batch_id is None else batch_id}"
        with transaction.atomic():
            audit.record(project, by, OperationAudit.BATCH_REPLAYED, subject, {"batches": count})
    return count
