"""Template tags for what the guard has done."""

from datetime import datetime

from django import template

from skillops import clock
from skillops.accounts.models import Project
from skillops.guard import reasons, rollback, watches
from skillops.guard.models import GuardAudit

register = template.Library()
register.filter("audit_reason", reasons.audit_reason)

MAX_RECENT_ACTIONS = 4


@register.filter
def from_iso(text: str) -> datetime:
    return datetime.fromisoformat(text)


@register.simple_tag
def recent_guard_actions(project: Project) -> list[dict[str, object]]:
    """The guard's rollbacks and warnings of the last day, newest first."""
    recent_entries = project.audit_entries.filter(
        actor=rollback.ACTOR,  # the guard's name in the audit log
        at__gt=clock.now() - watches.WATCH_AFTER_FULL,
    )
    return [
        {
            "skill": entry.subject.removeprefix("skill:"),
            "environment": entry.details.get("environment", ""),
            "still_live": entry.action == GuardAudit.SKILL_FOUND_WORSE,  # found worse, but not rolled back
            "audit_entry": entry,
        }
        for entry in recent_entries.filter(details__has_key="guard").order_by("-id")[:MAX_RECENT_ACTIONS]
    ]
