"""Adding versions. It exposes nothing, so it never waits for approval."""

from dataclasses import dataclass
from typing import Literal

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.roles import Actor, Right
from skillops.errors import Conflict
from skillops.evals import runs
from skillops.registry import names, risk, skills
from skillops.registry.manifest import Behaviour, Manifest
from skillops.registry.models import ADOPTED, Skill, Version
from skillops.rollouts import ledger, moves, release
from skillops.rollouts.models import Action

Outcome = Literal["new_skill", "new_version", "new_details", "unchanged"]


@dataclass(frozen=True)
class Registered:
    version: Version
    outcome: Outcome


@transaction.atomic
def register(
    *, actor: Actor, manifest: Manifest, author: str = "", reason: str = "", evaluate: bool = True
) -> Registered:
    """A caller that registers many turns `evaluate` off, and asks for their evals at once."""
    actor.require(Right.EDIT)
    projects.lock(actor.project)
    name, label = names.checked(manifest.name, "name"), names.checked(manifest.version, "version")
    behaviour = manifest.behaviour
    _forget_adoption(actor, name, manifest)
    first = {"stored_release": release.stored(release.Release(risk=behaviour.risk))}
    skill, is_new = Skill.objects.get_or_create(project=actor.project, name=name, defaults=first)
    if known := skill.versions.filter(label=label).first():
        _refuse_edit(known, behaviour)
        changed = skills.describe(actor=actor, name=name, details=manifest.details, reason=reason)
        return Registered(known, "new_details" if changed else "unchanged")
    version = skill.versions.create(
        label=label,
        digest=behaviour.digest,
        risk=behaviour.risk,
        definition=msgspec.json.encode(behaviour).decode(),
        source=manifest.source,
        registered_by=actor.user,
        author=author.strip(),
    )
    audit.record(
        project=actor.project,
        by=actor.user,
        action="version.registered",
        subject=skill.subject,
        reason=reason,
        details={"version": label, **audit.state(version, ("risk", "author", "source"))},
    )
    skills.mark_changed(actor.project)
    # A definition that says nothing about risk leaves the rating alone, and governs only its own release.
    if version.risk in risk.RATINGS and risk.rank(version.risk) > risk.rank(skill.release.risk):
        raised = moves.raise_risk(skill.release, version.risk)
        ledger.write(skill, raised, action=Action.RATE, by=actor.user, details={"declared_in": label})
    skills.describe(actor=actor, name=name, details=manifest.details, reason=reason)
    if evaluate:
        runs.after_registering(actor.project, [version], by=actor.user)
    return Registered(version, "new_skill" if is_new else "new_version")


def _forget_adoption(actor: Actor, name: str, manifest: Manifest) -> None:
    """A definition takes the place of a guess from traffic, unless someone has acted on the guess."""
    skill = skills.find(actor.project, name)
    if skill is None or manifest.source == ADOPTED or skill.events.exists() or skill.changes.exists():
        return
    if not skill.versions.exclude(source=ADOPTED).exists():
        skill.versions.all().delete()
        untouched = release.stored(release.Release(risk=manifest.behaviour.risk))
        Skill.objects.filter(pk=skill.pk).update(stored_release=untouched)


def _refuse_edit(known: Version, wanted: Behaviour) -> None:
    if known.digest != wanted.digest:
        before, after = (msgspec.structs.asdict(one) for one in (known.behaviour, wanted))
        raise Conflict(
            _("%(skill)s %(version)s is registered with another %(fields)s. Give it a new version.")
            % {"skill": known.skill, "version": known, "fields": ", ".join(audit.changes(before, after))},
            field="version",
        )
