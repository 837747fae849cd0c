"""Confirms skills' first risk ratings, which takes a second approver where the project has two.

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
from skillops.rollouts import lookups, skill_list, store
from skillops.rollouts.approvals import change_requests
from skillops.rollouts.models import Change, Event
from skillops.rollouts.skill_list import SkillEntry


@dataclass(frozen=True)
class FirstRating:
    entry: SkillEntry  # the skill, with its release and current version
    risk: str
    proposed_by: str
    request: Change | None  # None if a definition or the baseline gave the rating
    objection: str  # why the current member may not confirm it; empty if they may


def waiting(actor: Actor) -> list[FirstRating]:
    """The ratings to confirm: from a definition, the baseline, or a request to rate an unrated skill."""
    project = actor.project
    if sum(Right.EDIT in RIGHTS[role] for _user, role in users.members(project)) < 2:
        return []  # with only one editor, ratings need no confirmation
    open_requests = lookups.pending_requests(project).filter(action=Action.RATE, risk=Risk.UNRATED)
    requests = {change.skill_id: change for change in open_requests}
    unconfirmed_skills = [
        skill
        for skill in project.skills.all()
        if skill.pk in requests or exposure.awaits_confirmation(skill.release)
    ]
    baseline_events = Event.objects.filter(skill__in=unconfirmed_skills, action=Action.BASELINE)
    baseline_admins = dict(baseline_events.values_list("skill", "entry__actor"))  # who recorded each as live
    is_only_approver = not lookups.has_second_approver(project, actor.user)
    ratings = []
    for entry in skill_list.entries(project, unconfirmed_skills):
        if request := requests.get(entry.skill.pk):
            level, proposer = request.releases[1].risk, request.requested_by.username
            objection = change_requests.why_cannot_approve(request, actor)
        else:
            admin = baseline_admins.get(entry.skill.pk)
            proposers = [admin] if admin else _rating_authors(entry)
            level, proposer = entry.release.risk, next(filter(None, proposers))
            objection = _why_cannot_confirm(actor, [] if is_only_approver else proposers)
        ratings.append(FirstRating(entry, level, proposer, request, objection))
    return ratings


def _rating_authors(entry: SkillEntry) -> list[str]:
    """Who wrote and who pushed the definition that gave the rating. Later versions inherit the rating."""
    version = entry.skill.versions.filter(risk=entry.release.risk).first() or entry.version
    return [version.author, version.registered_by.username]


def _why_cannot_confirm(actor: Actor, proposers: list[str]) -> str:
    if actor.user.is_machine or not actor.may(Right.APPROVE):
        return _("Only an approver or an admin may approve a change.")
    if any(change_requests.is_named(actor.user, name) for name in proposers):
        return _("You gave this rating, so someone else must confirm it.")
    return ""


@transaction.atomic
def confirm(*, actor: Actor, ratings: Mapping[str, str], comment: str = "") -> None:
    """Confirm all the ratings, or none. `ratings` gives each skill's level as the approver saw it."""
    actor.require(Right.APPROVE)
    projects.lock(actor.project)
    if not ratings:
        raise InvalidRequest(_("Choose at least one rating to confirm."), field="skills")
    by_name = {rating.entry.skill.name: rating for rating in waiting(actor)}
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
            after = replace(skill.release, risk_unconfirmed=False)
            store.write_release(skill, after, Action.RATE, actor.user, comment, details={"confirmed": level})
