"""Requesting erasures, and finding them. `erasure_steps` carries them out."""

import re

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.core import ids
from skillops.core.errors import InvalidRequest, NotFound
from skillops.idempotency import claims
from skillops.quality.evals.models import Contribution
from skillops.quality.suspects.models import Suspect
from skillops.registry import environments
from skillops.retention import end_users, ingest_filter, queries
from skillops.retention.end_users import digester
from skillops.retention.models import Erasure, RetentionAudit
from skillops.rollouts.models import Change
from skillops.telemetry import periods

MAX_REFERENCE_LENGTH = 200  # a reference is the requester's own note, such as a ticket's number


def request(*, project: Project, user_id: str, reference: str = "", by: audit.By) -> Erasure:
    """Record an erasure, even while ClickHouse is down. A repeat reuses an erasure that has not begun."""
    _validate(project, user_id, reference)
    with transaction.atomic():
        projects.lock(project)
        same_user = _with_digest(project, user_id)
        if not_begun := same_user.filter(state=Erasure.State.FINDING, reference=reference).first():
            return not_begun
        job = project.erasures.create(
            user_id=user_id,
            user_digest=digester(project.id)(user_id),
            reference=reference,
            requested_by=str(by),
            still_listed=whitelists_with(project, user_id),
        )
        audit.record(project, by, RetentionAudit.ERASURE_REQUESTED, job.subject, reason=reference)
    return job


def for_project(project: Project) -> QuerySet[Erasure]:
    return project.erasures.defer("clues")  # the checkpoint, which can be large


def for_user(project: Project, user_id: str) -> QuerySet[Erasure]:
    """The user's erasures, under the first spelling of the id that has any."""
    matches = (_with_digest(project, spelling) for spelling in end_users.spellings(user_id))
    return next((jobs for jobs in matches if jobs.exists()), for_project(project).none())


def get(project: Project, number: int) -> Erasure:
    if job := for_project(project).filter(pk=number).first():
        return job
    raise NotFound(_("This project has no erasure %d.") % number)


def _with_digest(project: Project, user_id: str) -> QuerySet[Erasure]:
    return for_project(project).filter(user_digest=digester(project.id)(user_id))


def _validate(project: Project, user_id: str, reference: str) -> None:
    spellings = end_users.spellings(user_id)
    is_text = bool(user_id) and not re.search("[\0\ud800-\udfff]", user_id)
    # OTLP and cases take longer ids than events do.
    fits = len(ids.trimmed(user_id)) <= ids.MAX_LENGTH
    if not (is_text and (fits or any(has_or_had_data(project, spelling) for spelling in spellings))):
        raise InvalidRequest(_("A user id is 1 to %d characters of text.") % ids.MAX_LENGTH, field="user_id")
    if len(reference) > MAX_REFERENCE_LENGTH or not reference.replace("\u3000", " ").isprintable():
        message = _("A reference is at most %d printable characters.") % MAX_REFERENCE_LENGTH
        raise InvalidRequest(message, field="reference")
    any_spelling = "|".join(map(re.escape, spellings))
    if re.search(rf"(?<![0-9a-z])(?:{any_spelling})(?![0-9a-z])", reference, re.IGNORECASE):
        message = _("The reference is kept for ever, so it must not hold the user id.")
        raise InvalidRequest(message, field="reference")


def has_or_had_data(project: Project, user_id: str) -> bool:
    """Whether exactly this id has data, or had some that was erased."""
    if any(job.found for job in _with_digest(project, user_id)):  # `found`: it had something to erase
        return True
    origins = Contribution.objects.filter(case__project=project)
    copies: list[QuerySet] = [Suspect.objects.filter(scan__project=project), project.verdicts.all(), origins]
    return bool(
        any(rows.filter(user_id=user_id).exists() for rows in copies)
        or claims.of_user(project, user_id).exists()
        or ingest_filter.queued_traces_of_user(project.id, user_id, periods.LATEST_US)
        or queries.trace_ids_of_user(project.id, user_id, periods.LATEST_US)
    )


def whitelists_with(project: Project, user_id: str) -> list[str]:
    """The skills, groups and pending change requests that list this user.

    Changing who gets which version may need approval, so an erasure reports these lists and edits none.
    """
    releases = environments.every_release(project)
    matches = [skill.subject for skill in releases if user_id in skill.release.whitelist]
    matches += [group.subject for group in project.user_groups.all() if user_id in group.members]
    for change in project.changes.filter(state=Change.State.PENDING).select_related("skill"):
        lists = [change.before, change.after]  # a group's members
        if change.skill:
            lists = [release.whitelist for release in change.releases]
        matches += [change.subject for members in lists if user_id in members]
    return list(dict.fromkeys(matches))
