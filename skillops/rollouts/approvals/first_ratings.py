"""A skill's first rating, which a second person confirms where the project has one.

Until then a low or medium risk is only its author's claim, and the release is marked `risk_unconfirmed`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts import projects, users
from skillops.accounts.roles import RIGHTS, Actor, Right
from skillops.core.errors import Conflict, Forbidden, InvalidRequest
from skillops.definitions.risk import Risk
from skillops.registry import exposure, skills
from skillops.registry.release import Action
from skillops.rollouts import approvers, skill_list, store
from skillops.rollouts.approvals import change_requests
from skillops.rollouts.models import Change, Event
from skillops.rollouts.skill_list import SkillEntry


@dataclass(frozen=True)
class FirstRating:
    entry: SkillEntry
    risk: str
    proposed_by: str
    request: Change | None  # None if a definition or the baseline gave the rating
    objection: str  # why the person who is looking may not confirm it, if so


def waiting(actor: Actor) -> list[FirstRating]:
    """Ratings that a definition or the baseline gave, and open requests to rate an unrated skill."""
    project = actor.project
    if sum(Right.EDIT in RIGHTS[role] for _user, role in users.members(project)) < 2:
        return []  # one person's ratings never wait
    open_requests = change_requests.in_project(project).filter(state=Change.State.PENDING, action=Action.RATE)
    requests = {one.skill_id: one for one in open_requests.filter(risk=Risk.UNRATED).order_by("id")}
    unconfirmed = [
        one for one in project.skills.all() if one.pk in requests or exposure.awaits_confirmation(one.release)
    ]
    baselined = Event.objects.filter(skill__in=unconfirmed, action=Action.BASELINE)
    admins = dict(baselined.values_list("skill", "entry__actor"))
    is_alone = not approvers.has_second_approver(project, actor.user)
    found = []
    for entry in skill_list.entries(project, unconfirmed):
        if request := requests.get(entry.skill.pk):
            level, proposer = request.releases[1].risk, request.requested_by.username
            objection = change_requests.why_cannot_approve(request, actor)
        else:
            admin = admins.get(entry.skill.pk)
            proposers = [admin] if admin else _rating_authors(entry)
            level, proposer = entry.release.risk, next(filter(None, proposers))
            objection = _why_cannot_confirm(actor, [] if is_alone else proposers)
        found.append(FirstRating(entry, level, proposer, request, objection))
    return found


def _rating_authors(entry: SkillEntry) -> list[str]:
    """Who wrote and who pushed the definition that gave the rating. Later versions only keep it."""
    version = entry.skill.versions.filter(risk=entry.release.risk).first() or entry.version
    return [version.author, version.registered_by.username]


def _why_cannot_confirm(actor: Actor, proposers: list[str]) -> str:
    user = actor.user
    if user.is_machine or not actor.may(Right.APPROVE):
        return _("Only an approver or an admin may approve a change.")
    if {one.casefold() for one in proposers if one} & {user.username.casefold(), user.email.casefold()}:
        return _("You gave this rating, so someone else must confirm it.")
    return ""


@transaction.atomic
def confirm(*, actor: Actor, ratings: Mapping[str, str], comment: str = "") -> None:
    """Confirm all of them, or none. `ratings` gives each skill's level as the approver saw it."""
    actor.require(Right.APPROVE)
    projects.lock(actor.project)
    if not ratings:
        raise InvalidRequest(_("Choose at least one rating to confirm."), field="skills")
    by_name = {one.entry.skill.name: one for one in waiting(actor)}
    for name, level in ratings.items():
        skill = skills.named(actor.project, name)
        rating = by_name.get(skill.name)
        if rating is None or rating.risk != level:
            text = _("%(skill)s has no rating of %(risk)s to confirm. Look again, then retry.")
            raise Conflict(text % {"skill": skill, "risk": level}, field="skills")
        if rating.objection:
            raise Forbidden(f"{skill}: {rating.objection}")
        if rating.request:
            change_requests.approve(actor=actor, change_id=rating.request.pk, comment=comment)
        else:
            confirmed, details = replace(skill.release, risk_unconfirmed=False), {"confirmed": level}
            store.write_release(
                skill, confirmed, action=Action.RATE, by=actor.user, reason=comment, details=details
            )
