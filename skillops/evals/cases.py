"""Changing a project's cases. Every change is audited, since it can unblock a rollout."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.errors import Conflict, Missing, Refused, TooLarge
from skillops.evals import case_fields
from skillops.evals.case_fields import ANSWER, FIELDS
from skillops.evals.models import Case
from skillops.registry import names
from skillops.review.models import Verdict

MAX_CASES = 10_000
# The log is kept for ever, and params may be an end user's.
LOGGED = [name for name in ANSWER if name != "expected_params"]


def numbered(project: Project, case_id: int) -> Case:
    if found := project.cases.filter(pk=case_id).first():
        return found
    raise Missing(_("There is no case %d. It may have been deleted.") % case_id)


@transaction.atomic
def add(*, actor: Actor, verdict: Verdict | None = None, **given: Any) -> Case:
    """Takes `case_fields.FIELDS`. A repeat returns the case that is there; another answer is a conflict."""
    begin(actor)
    fields = case_fields.checked(given)
    if known := _asking(actor.project, fields):
        if any(getattr(known, name) != fields[name] for name in ANSWER):
            raise _taken(known)
        return known
    require_room(actor.project, 1)
    case = actor.project.cases.create(
        **fields, digest=case_fields.digest(fields), verdict=verdict, created_by=actor.user
    )
    _record(actor, case, "case.added", audit.state(case, LOGGED))
    return case


@transaction.atomic
def update(*, actor: Actor, case_id: int, **given: Any) -> Case:
    begin(actor)
    return revise(actor, numbered(actor.project, case_id), given)


@transaction.atomic
def remove(*, actor: Actor, case_id: int, reason: str = "") -> None:
    begin(actor)
    case = numbered(actor.project, case_id)
    _record(actor, case, "case.deleted", audit.state(case, LOGGED), reason)
    case.delete()


@transaction.atomic
def from_verdict(*, actor: Actor, verdict: Verdict) -> Case:
    """Where the request is a case already, the verdict corrects its answer."""
    begin(actor)
    if verdict.undone_at:
        raise Conflict(_("That verdict has been undone."))
    if not verdict.request.strip():
        raise Refused(_("The request of this call was not recorded, so it cannot become a case."))
    given = case_fields.from_traffic(vars(verdict), verdict.expected_skill)
    if verdict.skill != verdict.expected_skill and names.fits(verdict.skill):
        given["negative_for"] = verdict.skill
    with suppress(Refused):  # recorded params may have been cut or redacted
        given["expected_params"] = verdict.expected_skill and case_fields.params(verdict.expected_params)
    fields = case_fields.checked(given | {"note": verdict.note[: case_fields.MAX_CHARACTERS]})
    if not (known := _asking(actor.project, fields)):
        return add(actor=actor, verdict=verdict, **fields)
    answer = {name: fields[name] for name in ANSWER}
    if known.expected_skill == verdict.expected_skill:
        answer = {name: value for name, value in answer.items() if value}
    return revise(actor, known, answer, verdict=verdict.pk)


@transaction.atomic
def forget_verdicts(*, actor: Actor, verdicts: Iterable[Verdict]) -> None:
    """Delete the cases that these verdicts made, and put back the answers that they corrected."""
    begin(actor)
    ids = [verdict.pk for verdict in verdicts]
    for case in actor.project.cases.filter(verdict__in=ids):
        _record(actor, case, "case.deleted", audit.state(case, LOGGED) | {"undone": case.verdict_id})
        case.delete()
    corrections = actor.project.audit_entries.filter(action="case.changed", details__verdict__in=ids)
    for entry in corrections.order_by("-id"):
        changes = {name: entry.details[name] for name in ANSWER if name in entry.details}
        standing = {name: change["to"] for name, change in changes.items()}
        before = {name: change["from"] for name, change in changes.items()}
        if corrected := actor.project.cases.filter(pk=entry.subject.partition(":")[2], **standing).first():
            with suppress(Refused):  # edited since, in a way that the old answer does not fit
                revise(actor, corrected, before, undone=entry.details["verdict"])


def begin(actor: Actor) -> None:
    actor.require(Right.EDIT)
    projects.lock(actor.project)


def require_room(project: Project, more: int) -> None:
    if more and project.cases.count() + more > MAX_CASES:
        raise TooLarge(_("A project holds at most %d cases. Delete some first.") % MAX_CASES)


def revise(actor: Actor, case: Case, given: Mapping[str, Any], **cause: object) -> Case:
    """`update`, for a caller that has called `begin`."""
    before = audit.state(case, FIELDS)
    fields = case_fields.checked(before | dict(given))
    if not (changes := audit.changes(before, fields)):
        return case
    if (twin := _asking(actor.project, fields)) and twin != case:
        raise _taken(twin)
    for name, value in fields.items():
        setattr(case, name, value)
    case.digest = case_fields.digest(fields)
    case.save()
    # The log is kept for ever, so it names the fields that hold conversations without quoting them.
    details = {name: changes[name] for name in ANSWER if name in changes}
    if edited := [name for name in changes if name not in ANSWER]:
        details["edited"] = edited
    _record(actor, case, "case.changed", details | cause)
    return case


def _asking(project: Project, fields: Mapping[str, Any]) -> Case | None:
    return project.cases.filter(digest=case_fields.digest(fields)).first()


def _taken(case: Case) -> Conflict:
    return Conflict(_("This request is already case %d. Edit that one.") % case.pk, field="request")


def _record(actor: Actor, case: Case, action: str, details: Mapping[str, Any], reason: str = "") -> None:
    audit.record(
        project=actor.project,
        by=actor.user,
        action=action,
        subject=f"case:{case.pk}",
        reason=reason,
        details=details,
    )
