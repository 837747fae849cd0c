"""A skill's first rating, which a second person confirms where the project has one.

Until then a low or medium risk is only its author's claim, and the release is marked `risk_unconfirmed`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts import people, projects
from skillops.accounts.models import User
from skillops.accounts.roles import RIGHTS, Actor, Right
from skillops.core.errors import Conflict, Forbidden, InvalidRequest
from skillops.registry import baseline, listing, risk, skills
from skillops.registry.listing import Entry
from skillops.registry.models import Skill
from skillops.registry.risk import Risk
from skillops.rollouts import changes, exposure, ledger
from skillops.rollouts.models import Action, Change, Event
from skillops.rollouts.moves import Risks
from skillops.rollouts.release import Release


@dataclass(frozen=True)
class FirstRating:
    entry: Entry
    risk: str
    proposed_by: str
    request: Change | None  # None if a definition or the baseline gave the rating
    objection: str  # why the person who is looking may not confirm it, if so


def is_waived(skill: Skill, after: Release, risks: Risks, user: User) -> bool:
    """Whether a change would wait only because it settles the first rating, and there is nobody to ask."""
    before = skill.release
    releases_unrated_skill = before.risk == Risk.UNRATED and after.stable != before.stable
    return (
        exposure.risk_of_change(before, after, risks) == Risk.UNRATED
        and not risk.needs_approval(after.risk)
        and not releases_unrated_skill
        and not baseline.has_second_approver(skill.project, user)
    )


def waiting(actor: Actor) -> list[FirstRating]:
    """Ratings that a definition or the baseline gave, and open requests to rate an unrated skill."""
    project = actor.project
    if sum(Right.EDIT in RIGHTS[role] for _user, role in people.members(project)) < 2:
        return []  # one person's ratings never wait
    open_requests = changes.of(project).filter(state=Change.State.PENDING, action=Action.RATE)
    requests = {one.skill_id: one for one in open_requests.filter(risk=Risk.UNRATED).order_by("id")}
    unconfirmed = [
        one for one in project.skills.all() if one.pk in requests or exposure.awaits_confirmation(one.release)
    ]
    baselined = Event.objects.filter(skill__in=unconfirmed, action=Action.BASELINE)
    admins = dict(baselined.values_list("skill", "entry__actor"))
    is_alone = not baseline.has_second_approver(project, actor.user)
    found = []
    for entry in listing.entries(project, unconfirmed):
        if request := requests.get(entry.skill.pk):
            level, proposer = request.releases[1].risk, request.requested_by.username
            objection = changes.objection(request, actor)
        else:
            admin = admins.get(entry.skill.pk)
            proposers = [admin] if admin else _declarers(entry)
            level, proposer = entry.release.risk, next(filter(None, proposers))
            objection = _objection(actor, [] if is_alone else proposers)
        found.append(FirstRating(entry, level, proposer, request, objection))
    return found


def _declarers(entry: Entry) -> list[str]:
    """Who wrote and who pushed the definition that gave the rating. Later versions only keep it."""
    version = entry.skill.versions.filter(risk=entry.release.risk).first() or entry.version
    return [version.author, version.registered_by.username]


def _objection(actor: Actor, proposers: list[str]) -> str:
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
            changes.approve(actor=actor, change_id=rating.request.pk, comment=comment)
        else:
            confirmed, details = replace(skill.release, risk_unconfirmed=False), {"confirmed": level}
            ledger.write(skill, confirmed, action=Action.RATE, by=actor.user, reason=comment, details=details)
