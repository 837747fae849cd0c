"""Asking for an end user to be erased. `erasing` does the work."""

import re

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.errors import Missing, Refused
from skillops.lifetime.clues import digester
from skillops.lifetime.models import Erasure
from skillops.telemetry import ids

REFERENCE_LENGTH = 200


@transaction.atomic
def request(*, project: Project, user_id: str, reference: str = "", by: audit.By) -> Erasure:
    """Works while ClickHouse is down. A repeat joins a request that has not begun."""
    _check(user_id, reference)
    projects.lock(project)
    if waiting := of_user(project, user_id).filter(state=Erasure.State.FINDING, reference=reference).first():
        return waiting
    job = project.erasures.create(
        user_id=user_id,
        user_digest=digester(project.id)(user_id),
        reference=reference,
        requested_by=str(by),
        still_listed=_lists_with(project, user_id),
    )
    audit.record(project=project, by=by, action="erasure.requested", subject=job.subject, reason=reference)
    return job


def listed(project: Project) -> QuerySet[Erasure]:
    return project.erasures.defer("clues")


def of_user(project: Project, user_id: str) -> QuerySet[Erasure]:
    return listed(project).filter(user_digest=digester(project.id)(user_id))


def numbered(project: Project, number: int) -> Erasure:
    if job := listed(project).filter(pk=number).first():
        return job
    raise Missing(_("This project has no erasure %d.") % number)


def unfinished() -> QuerySet[Erasure]:
    return Erasure.objects.filter(state__in=set(Erasure.State) - {Erasure.State.DONE})


def _check(user_id: str, reference: str) -> None:
    if not 0 < len(user_id) <= ids.MAX_LENGTH or re.search("[\0\ud800-\udfff]", user_id):
        raise Refused(_("A user id is 1 to %d characters of text.") % ids.MAX_LENGTH, field="user_id")
    if len(reference) > REFERENCE_LENGTH or not reference.replace("\u3000", " ").isprintable():
        message = _("A reference is at most %d printable characters.") % REFERENCE_LENGTH
        raise Refused(message, field="reference")
    if re.search(rf"(?<![0-9a-z]){re.escape(user_id)}(?![0-9a-z])", reference, re.IGNORECASE):
        raise Refused(
            _("The reference is kept for ever, so it must not hold the user id."), field="reference"
        )


def _lists_with(project: Project, user_id: str) -> list[str]:
    """Who gets which version is for people to change, under approval, so an erasure only points it out."""
    skills = [skill.subject for skill in project.skills.all() if user_id in skill.release.whitelist]
    return skills + [group.subject for group in project.user_groups.all() if user_id in group.members]
