"""Registers a version that differs from an existing one in its description or upstream."""

from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts import projects
from skillops.accounts.roles import Actor, Right
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values
from skillops.definitions.manifest import Behaviour, Manifest
from skillops.gateways import reported_tools, tool_parts
from skillops.gateways.models import ReportedTool
from skillops.publishing import registration
from skillops.publishing.registration import Registration
from skillops.quality.descriptions.proposals import next_label
from skillops.registry import skills
from skillops.registry.models import EDITED, Skill


@transaction.atomic
def register(
    *,
    actor: Actor,
    name: str,
    description: str = "",
    upstream: str | None = None,
    version: str = "",
    base: str = "",
    reason: str = "",
) -> Registration:
    """Start from the version `base`. An empty description, or None for the upstream, is left as it is."""
    actor.require(Right.EDIT)
    projects.lock(actor.project)
    skill = skills.named(actor.project, name)
    old = skills.manifest_of(skill, skills.version(skill, base) if base else skills.current_version(skill))
    new = replace(old.behaviour, description=field_values.text(description) or old.behaviour.description)
    if new != old.behaviour and tool_parts.has_mask(new.description):
        message = _("The description has a mask, such as [email#…]. Write the text that models should see.")
        raise InvalidRequest(message, field="description")
    if upstream not in (None, new.upstream):
        new = _on_upstream(skill, new, upstream or "")
    if new == old.behaviour:
        raise InvalidRequest(_("Change the description or the upstream first."), field="description")
    same = None if version else skill.versions.filter(digest=new.digest).first()
    label = same.label if same else version or next_label(skill, old)
    manifest = Manifest(skill.name, new, declared_version=label, source=EDITED)
    return registration.register(actor=actor, manifest=manifest, reason=reason, may_complete=False)


def _on_upstream(skill: Skill, behaviour: Behaviour, upstream: str) -> Behaviour:
    """Take the upstream's schemas too, if it has been reported. With any others, its calls would fail."""
    if not upstream.isprintable():
        raise InvalidRequest(_("This must be one line of at most %d characters.") % 128, field="upstream")
    rows = [
        row
        for row in namesakes(skill)
        if row.server == upstream or (not upstream and row.skill == skill.name)
    ]
    if not rows or not (reported := rows[0].behaviour).parameters:
        return replace(behaviour, upstream=upstream)
    return replace(
        behaviour, upstream=upstream, parameters=reported.parameters, result_schema=reported.result_schema
    )


def namesakes(skill: Skill) -> list[ReportedTool]:
    """The skill's tool on each upstream that has one of that name, production's first."""
    rows = reported_tools.current(skill.project_id)
    names = rows.filter(server_tool__skill=skill.name).values("server_tool__tool")
    return sorted(rows.filter(server_tool__tool__in=names), key=lambda row: row.environment != PRODUCTION)
