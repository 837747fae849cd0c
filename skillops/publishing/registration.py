"""Registers versions. Registering never changes which version anyone runs, so it needs no approval."""

from dataclasses import dataclass
from typing import Literal

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts import audit, projects
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict
from skillops.definitions import names, risk
from skillops.definitions.manifest import Behaviour, Details, Manifest
from skillops.quality.descriptions.proposals import changed_manifest
from skillops.quality.evals import runs
from skillops.registry import drift, release, skills, transitions
from skillops.registry.models import ADOPTED, REWORDED, RegistryAudit, Skill, Version
from skillops.registry.release import Action, Release
from skillops.rollouts import store
from skillops.rollouts.models import Change

Outcome = Literal["new_skill", "new_version", "new_details", "unchanged"]  # details: the owner and the like


@dataclass(frozen=True)
class Registration:
    version: Version
    outcome: Outcome


def register(
    *,
    actor: Actor,
    manifest: Manifest,
    author: str = "",
    reason: str = "",
    evaluate: bool = True,
    may_complete: bool = True,
    already_running: bool | None = None,
) -> Registration:
    """Register one version, and its skill if the skill is new.

    With `may_complete`, the definition may *complete* a version that was adopted from traffic: replace its
    definition. A caller that registers many versions turns `evaluate` off and requests their evals together.
    It also passes `already_running`, looked up before it takes the project's lock.
    """
    actor.require(Right.EDIT)
    name, label = names.validate(manifest.name, "name"), names.validate(manifest.version, "version")
    if already_running is None:
        already_running = name in drift.already_running(actor.project, [name])
    behaviour, may_complete = manifest.behaviour, may_complete and manifest.source != ADOPTED
    # Completing a version changes a definition that production may be running.
    may_complete = may_complete and actor.reaches_production
    with transaction.atomic():
        projects.lock(actor.project)
        initial = {"stored_release": _first_release(behaviour, already_running)}
        skill, is_new = Skill.objects.get_or_create(project=actor.project, name=name, defaults=initial)
        version = _existing_version(skill, manifest, may_complete)
        if version and version.digest == behaviour.digest:
            changed = skills.update_details(actor=actor, name=name, details=manifest.details, reason=reason)
            return Registration(version, "new_details" if changed else "unchanged")
        if version and not (may_complete and version.is_adopted):
            text = _("%(skill)s %(version)s is registered with another %(fields)s. Give it a new version.")
            fields = ", ".join(_changed_fields(version.behaviour, behaviour))
            raise Conflict(text % {"skill": skill, "version": version, "fields": fields}, field="version")
        if may_complete and not is_new:
            _supersede_adoption(skill, behaviour)
        version = _save_version(actor, skill, version or label, manifest, author, reason)
        _raise_risk(actor, skill, version)
        skills.update_details(actor=actor, name=name, details=manifest.details, reason=reason)
        if evaluate:
            runs.after_registering(actor.project, [version], by=actor.user)
    return Registration(version, "new_skill" if is_new else "new_version")


@transaction.atomic
def register_description(
    *, actor: Actor, name: str, description: str, version: str = "", base: str = "", reason: str = ""
) -> Registration:
    """Register a new description under the label `version`. `base` must still be the current version."""
    actor.require(Right.EDIT)
    projects.lock(actor.project)
    edited = changed_manifest(skills.named(actor.project, name), description, version, base)
    manifest = replace(edited, details=Details(), source=REWORDED)
    return register(actor=actor, manifest=manifest, reason=reason, may_complete=False)


def _first_release(behaviour: Behaviour, already_running: bool) -> dict[str, object]:
    is_claim = not risk.needs_approval(behaviour.risk)  # a low or medium risk, which an approver must confirm
    initial = Release(risk=behaviour.risk, risk_unconfirmed=is_claim, already_running=already_running)
    return release.to_stored(initial)


def _existing_version(skill: Skill, manifest: Manifest, may_complete: bool) -> Version | None:
    """The registered version that this manifest defines, if any.

    A version without a label is labelled with its digest. An adopted version and its real definition
    have different digests, but count as the same live version.
    """
    versions = skill.versions.all()
    if (match := versions.filter(label=manifest.version).first()) or manifest.declared_version:
        return match
    if match := versions.filter(digest=manifest.behaviour.digest, completed_at__isnull=False).first():
        return match
    live = versions.filter(label__in=skill.release.live)
    return next((version for version in live if may_complete and _is_adopted_without_label(version)), None)


def _is_adopted_without_label(version: Version) -> bool:
    return version.is_adopted and version.label == version.digest[:12]


def _supersede_adoption(skill: Skill, behaviour: Behaviour) -> None:
    """Reset an adopted skill that nobody has acted on, so that it starts from its first real definition."""
    if skill.versions.exclude(source=ADOPTED).exists() or skill.events.exists() or skill.changes.exists():
        return
    if skill.environment_releases.exists():
        return
    skill.stored_release = _first_release(behaviour, skill.release.already_running)
    skill.save(update_fields=["stored_release"])
    for version in filter(_is_adopted_without_label, skill.versions.all()):
        version.delete()


def _save_version(
    actor: Actor, skill: Skill, target: Version | str, manifest: Manifest, author: str, reason: str
) -> Version:
    """Save and audit the version. `target` is the adopted version to complete, or the label of a new one."""
    behaviour = manifest.behaviour
    fields = {
        "digest": behaviour.digest,
        "risk": behaviour.risk,
        "definition": msgspec.json.encode(behaviour).decode(),
        "source": manifest.source,
        "registered_by": actor.user,
        "author": author.strip(),
    }
    details: dict[str, object] = {}
    if isinstance(target, Version):
        version, details["completed"] = target, _changed_fields(target.behaviour, behaviour)
        version.complete(**fields)
        _void_rollout_requests(skill, version)
    else:
        version = skill.versions.create(label=target, **fields)
    details = {"version": version.label, **audit.snapshot(version, ("risk", "author", "source")), **details}
    audit.record(actor.project, actor.user, RegistryAudit.VERSION_REGISTERED, skill.subject, details, reason)
    skills.bump_revision(actor.project)
    return version


def _void_rollout_requests(skill: Skill, version: Version) -> None:
    """Void the requests to roll out a completed version. Their approver may have read its old definition."""
    for change in skill.changes.filter(state=Change.State.PENDING, action=Action.ROLL_OUT):
        if version.label == change.releases[1].newest:  # the version that the request would roll out
            comment = _("A push completed the definition of %s. Ask again.") % version
            store.close_request(change, Change.State.VOID, by=audit.SERVER, comment=comment)


def _raise_risk(actor: Actor, skill: Skill, version: Version) -> None:
    """Raise the skill's risk to what the new version declares, if that is higher."""
    if version.risk in risk.RATINGS and risk.rank(version.risk) > risk.rank(skill.release.risk):
        after = transitions.raise_risk(skill.release, version.risk)
        store.write_release(skill, after, Action.RATE, actor.user, details={"declared_in": version.label})


def _changed_fields(old: Behaviour, new: Behaviour) -> list[str]:
    return list(audit.changes(msgspec.structs.asdict(old), msgspec.structs.asdict(new)))
