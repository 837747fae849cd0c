"""Template tags for what the guard has done."""

from datetime import datetime

from django import template

from skillops import clock
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor
from skillops.guard import reasons, rollback, watches
from skillops.guard.models import GuardAudit
from skillops.registry.models import Skill
from skillops.rollouts import holds
from skillops.rollouts.holds import HoldAudit

register = template.Library()
register.filter("audit_reason", reasons.audit_reason)

MAX_RECENT_ACTIONS = 4


@register.filter
def from_iso(text: str) -> datetime:
    return datetime.fromisoformat(text)


@register.filter
def may_accept_shift(actor: Actor, skill: Skill) -> bool:
    return actor.may(holds.right_to_accept(skill))


@register.simple_tag
def recent_guard_actions(project: Project) -> list[dict[str, object]]:
    """The guard's open holds, then its rollbacks and warnings of the last day, newest first."""
    # `rollback.ACTOR` is the guard's name in the audit log.
    entries = project.audit_entries.filter(actor=rollback.ACTOR, details__has_key="guard").order_by("-id")
    recent = entries.filter(at__gt=clock.now() - watches.WATCH_AFTER_FULL).exclude(
        action=HoldAudit.SHIFT_FOUND
    )
    return [
        {
            "skill": entry.subject.removeprefix("skill:"),
            "environment": entry.details.get("environment", ""),
            "still_live": entry.action == GuardAudit.SKILL_FOUND_WORSE,  # found worse, but not rolled back
            "is_hold": entry.action == HoldAudit.SHIFT_FOUND,
            "audit_entry": entry,
        }
        for entry in [*holds.open_in(project), *recent[:MAX_RECENT_ACTIONS]]
    ]
