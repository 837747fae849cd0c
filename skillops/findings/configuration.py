"""A project's settings for findings: its thresholds and its mutes."""

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import NotFound
from skillops.findings.models import FindingAudit, Mute, Thresholds


def thresholds(project_id: int) -> Thresholds:
    return Thresholds.objects.filter(pk=project_id).first() or Thresholds(project_id=project_id)


@transaction.atomic
def set_thresholds(*, actor: Actor, **values: int) -> Thresholds:
    actor.require(Right.ADMINISTER)
    projects.lock(actor.project)
    row = thresholds(actor.project.id)
    if changes := audit.changes(audit.snapshot(row, values), values):
        for name, value in values.items():
            setattr(row, name, value)
        row.save()
        subject = f"project:{actor.project.slug}"
        audit.record(actor.project, actor.user, FindingAudit.FINDING_THRESHOLDS_CHANGED, subject, changes)
    return row


@transaction.atomic
def mute(*, actor: Actor, skill: str, kind: str, reason: str = "") -> tuple[Mute, bool]:
    """Hide one kind of finding for one skill. Return the mute, and whether it is new."""
    actor.require(Right.EDIT)
    projects.lock(actor.project)
    mute_row, is_new = actor.project.mutes.get_or_create(
        skill=skill, kind=kind, defaults={"reason": reason, "muted_by": actor.user}
    )
    if is_new:
        _audit(actor, FindingAudit.FINDING_MUTED, mute_row, reason)
    return mute_row, is_new


@transaction.atomic
def unmute(*, actor: Actor, mute_id: int) -> None:
    actor.require(Right.EDIT)
    projects.lock(actor.project)
    if (mute_row := actor.project.mutes.filter(pk=mute_id).first()) is None:
        raise NotFound(_("This project has no mute %d.") % mute_id)
    _audit(actor, FindingAudit.FINDING_UNMUTED, mute_row, "")
    mute_row.delete()


def _audit(actor: Actor, action: str, row: Mute, reason: str) -> None:
    audit.record(actor.project, actor.user, action, f"skill:{row.skill}", {"kind": row.kind}, reason)
