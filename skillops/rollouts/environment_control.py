"""Returns an environment to production's release, and sets whether an environment needs approvals."""

import dataclasses

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.roles import Actor, Right
from skillops.core import environment_names
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import Conflict, InvalidRequest
from skillops.registry import environments, exposure, skills, transitions
from skillops.registry.models import Catalogue
from skillops.registry.release import Action
from skillops.rollouts import approval_gate, lookups, store
from skillops.rollouts.approval_gate import ActionRequest, ActionResult
from skillops.rollouts.models import RolloutAudit
from skillops.telemetry.scope import is_production


@transaction.atomic
def rejoin(request: ActionRequest) -> ActionResult:
    """Give up an environment's own release of a skill, so that production's governs it again."""
    if request.environment == PRODUCTION:
        raise InvalidRequest(_("Name an environment other than production."), field="environment")
    production = approval_gate.lock_skill(dataclasses.replace(request, environment=PRODUCTION, revision=None))
    skill = production.in_environment(request.environment)
    approval_gate.check_revision(request, skill)
    if skill.follows_production:
        return ActionResult(applied=False)
    # Otherwise this would undo the environment's off switch or rollback with no second person.
    if lookups.change_needs_approval(skill, production.release, skills.declared_risks(skill)):
        text = _(
            "Production's release would give users in %s more than they have now, which needs approval. "
            "First bring this environment to production's versions, stage and switches."
        )
        raise Conflict(text % skill.environment)
    pending = lookups.pending_for_skill(skill)
    store.rejoin(skill, production.release, request.actor.user, request.reason)
    return ActionResult(applied=True, voided=approval_gate.voided_among(pending))


@transaction.atomic
def set_approvals(*, actor: Actor, name: str, needs_approval: bool, reason: str = "") -> str:
    """Require approvals in an environment, or stop requiring them. Returns its canonical name."""
    actor.require(Right.ADMINISTER)
    project, name = (
        projects.lock(actor.project),
        actor.environment_for(environment_names.validate(name, "name")),
    )
    if environments.needs_approval(project.pk, name) == needs_approval:
        return name
    if is_production(name):
        text = _("“%s” counts as production, so its high-risk changes always need approval.")
        raise Conflict(text % name, field="needs_approval")
    protected = sorted(set(skills.catalogue(project).protected_environments) ^ {name})
    Catalogue.objects.update_or_create(project=project, defaults={"protected_environments": protected})
    details = {"needs_approval": audit.change(not needs_approval, needs_approval)}
    audit.record(
        project, actor.user, RolloutAudit.ENVIRONMENT_CHANGED, f"environment:{name}", details, reason
    )
    store.renew_group_requests(project)
    # A plan's steps count as approved, and nobody approved these plans.
    for skill in (
        environments.own_releases(skill__project=project, environment=name) if needs_approval else ()
    ):
        if skill.release.plan and exposure.is_high_risk(skill.release, skills.declared_risks(skill)):
            after = transitions.without_plan(skill.release)
            store.write_release(skill, after, Action.ROLL_OUT, actor.user, reason)
    return name
