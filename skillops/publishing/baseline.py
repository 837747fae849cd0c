"""Day one: an admin records what is live already, once, without a second person."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops import clock
from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict, InvalidRequest
from skillops.definitions import risk
from skillops.definitions.manifest import Manifest
from skillops.definitions.risk import Risk
from skillops.publishing import adoption
from skillops.registry import skills, transitions
from skillops.registry.models import Catalogue, RegistryAudit, Skill
from skillops.registry.release import Action
from skillops.rollouts import store
from skillops.rollouts.approvers import has_second_approver


@dataclass(frozen=True)
class LiveVersion:
    name: str
    version: str = ""  # empty is the latest
    risk: str = ""  # empty leaves the skill's own


def eligible_skills(project: Project) -> QuerySet[Skill]:
    """Once a skill has been released, switched off or refused, the rules hold for it."""
    governed = [Action.ROLL_OUT, Action.SWITCH_OFF]
    return project.skills.exclude(events__action__in=governed).exclude(changes__state="rejected")


def refuse_if_recorded(project: Project) -> None:
    if taken := skills.catalogue(project).baseline_at:
        raise Conflict(
            _("This project's baseline was recorded on %s. Since then, versions go live through rollouts.")
            % taken.astimezone(project.zone).date()
        )


@transaction.atomic
def record(
    *, actor: Actor, live: Sequence[LiveVersion], reason: str = "", adopted: Sequence[Manifest] = ()
) -> None:
    """`adopted` holds the versions in `live` that so far only the traffic knows."""
    actor.require(Right.ADMINISTER)
    project = projects.lock(actor.project)
    refuse_if_recorded(project)
    if not live:
        raise InvalidRequest(_("Choose at least one skill for the baseline."))
    adoption.register_all(actor, adopted)
    open_to_it = set(eligible_skills(project).values_list("name", flat=True))
    can_ask = has_second_approver(project, actor.user)
    for one in live:
        skill = skills.named(project, one.name)
        if one.name not in open_to_it:
            raise Conflict(_("%s is listed twice, or is governed by rollouts already.") % skill)
        open_to_it.remove(one.name)
        version = skills.version(skill, one.version) if one.version else skills.current_version(skill)
        before = skill.release
        after = transitions.baseline(before, version.label, "" if one.risk == Risk.UNRATED else one.risk)
        # The baseline says what is live. It must not also let one admin end approvals for a skill.
        is_claim = before.risk_unconfirmed or risk.rank(after.risk) < risk.rank(before.risk)
        after = replace(after, risk_unconfirmed=can_ask and is_claim and not risk.needs_approval(after.risk))
        store.write_release(skill, after, action=Action.BASELINE, by=actor.user, reason=reason)
    Catalogue.objects.filter(project=project).update(baseline_at=clock.now())
    audit.record(
        project=project,
        by=actor.user,
        action=RegistryAudit.REGISTRY_BASELINE,
        subject=project.subject,
        reason=reason,
        details={"skills": len(live)},
    )
