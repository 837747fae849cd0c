"""The audit log: who changed what. Entries are never deleted, and only an erasure edits one."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.functional import Promise

from skillops.accounts.models import AuditActions, AuditEntry, Project, User

# Actors that are not accounts. No user's name has brackets.
COMMAND_LINE = "(command line)"
SERVER = "(server)"

By = User | str  # the type of a `by` argument: the account that acts, COMMAND_LINE or SERVER

_SEARCH_LOOKUPS = {"subject": "subject__icontains", "action": "action", "actor": "actor"}


@cache
def labels() -> dict[str, str | Promise]:
    """Every action that the apps declare, with its label."""
    return {action.value: action.label for enum in AuditActions.__subclasses__() for action in enum}


def record(
    project: Project, by: By, action: str, subject: str, details: Mapping | None = None, reason: str = ""
) -> AuditEntry:
    """Write an entry, in the transaction of the change that it records.

    `action` comes from the app's `AuditActions`, and `subject` is "kind:name". In `details`, write a
    changed value with `change`.
    """
    if not connection.in_atomic_block:
        raise RuntimeError("an audit entry is written in the transaction of the change that it records")
    if action not in labels():
        raise RuntimeError(f"declare the audit action {action!r} in a subclass of AuditActions")
    return AuditEntry.objects.create(
        project=project,
        actor=str(by),
        user=by if isinstance(by, User) else None,
        action=action,
        subject=subject,
        reason=reason,
        details=dict(details or {}),
    )


def redact(entry_id: int, *, reason: str, details: Mapping[str, Any]) -> None:
    """Replace an entry's text, to remove an erased end user from it.

    This is the one change that the table's triggers allow. Who did what, and when, cannot be changed.
    """
    # The model's own manager refuses every update.
    entry_row: QuerySet[AuditEntry] = QuerySet(AuditEntry).filter(pk=entry_id)
    entry_row.update(reason=reason, details=dict(details), redacted_at=timezone.now())


def change(before: object, after: object) -> dict[str, object]:
    return {"from": before, "to": after}


def snapshot(instance: object, fields: Iterable[str]) -> dict[str, object]:
    return {name: getattr(instance, name) for name in fields}


def changes(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, object]:
    """The fields that differ between two results of `snapshot`."""
    return {name: change(before[name], value) for name, value in after.items() if before[name] != value}


def search(
    project: Project, *, limit: int, cursor: int | None = None, **filters: str
) -> tuple[list[AuditEntry], int | None]:
    """A page of entries, newest first, and the next page's cursor: an id, so new entries shift no page."""
    lookups = {_SEARCH_LOOKUPS[name]: value for name, value in filters.items() if value}
    entries = project.audit_entries.filter(**lookups).order_by("-id")
    if cursor is not None:
        entries = entries.filter(id__lt=cursor)
    rows = list(entries[: limit + 1])
    return rows[:limit], rows[limit - 1].id if len(rows) > limit else None


def distinct_values(project: Project, field: str) -> QuerySet[AuditEntry, str]:
    return project.audit_entries.order_by(field).values_list(field, flat=True).distinct()
