"""Registering a description that was written on a skill's page."""

from django.db import transaction
from msgspec.structs import replace

from skillops.accounts import projects
from skillops.accounts.roles import Actor, Right
from skillops.definitions.manifest import Details
from skillops.publishing import registration
from skillops.quality.descriptions.proposals import changed_manifest
from skillops.registry import skills

SOURCE = "(description help)"


@transaction.atomic
def register_description(
    *, actor: Actor, name: str, description: str, version: str = "", base: str = "", reason: str = ""
) -> registration.Registered:
    """Register a description that was written on the skill's page, as a new version."""
    actor.require(Right.EDIT)
    projects.lock(actor.project)
    new = changed_manifest(skills.named(actor.project, name), description, version, base)
    manifest = replace(new, details=Details(), source=SOURCE)
    return registration.register(actor=actor, manifest=manifest, reason=reason, may_complete=False)
