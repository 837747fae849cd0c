"""Looks up registered skills, their versions and the live catalogue, and edits a skill's details."""

from datetime import datetime

import msgspec
from django.db import transaction
from django.db.models import F
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import NotFound
from skillops.definitions import formats
from skillops.definitions.manifest import Details, Manifest
from skillops.gateways.models import UPSTREAM_CHANGE
from skillops.registry import assignment, environments
from skillops.registry.assignment import Members
from skillops.registry.models import Catalogue, RegistryAudit, Skill, Version
from skillops.registry.release import Action


def find(project: Project, name: str) -> Skill | None:
    return None if "\0" in name else project.skills.filter(name=name.strip()).first()


def named(project: Project, name: str, environment: str = PRODUCTION) -> Skill:
    """Like `find`, but raises NotFound. The skill has the release that governs `environment`."""
    if skill := find(project, name):
        return environments.bind([skill], environment)[0]
    raise NotFound(_("No skill named %s is registered.") % name[:200])


def version(skill: Skill, label: str) -> Version:
    if "\0" not in label and (match := skill.versions.filter(label=label).first()):
        return match
    text = _("%(skill)s has no version %(version)s. Register it first.")
    raise NotFound(text % {"skill": skill, "version": label[:200]}, field="version")


def current_version(skill: Skill) -> Version:
    """The version that describes the skill: the stable one, else the candidate, else the latest.

    An upstream's change does not count as the latest, since nobody has reviewed it.
    """
    release = skill.release
    label = release.stable or release.candidate
    return version(skill, label) if label else skill.versions.exclude(source=UPSTREAM_CHANGE).latest("id")


def ever_released(skill: Skill) -> set[str]:
    """The versions that were ever stable or the candidate. `skill.events` logs each change of release."""
    return {label for event in skill.events.all() for label in event.release.live}


def rollback_times(skill: Skill) -> dict[str, datetime]:
    """When each version was last rolled back, unless it later became stable and was then replaced."""
    rollbacks = (event for event in skill.events.all() if event.action == Action.ROLL_BACK)
    times = {event.releases[0].newest: event.at for event in rollbacks}  # [0] is the release before
    former_stable = skill.release.earlier
    return {label: at for label, at in times.items() if label not in former_stable}


def catalogue(project: Project) -> Catalogue:  # the project's revision counter and baseline date
    return Catalogue.objects.filter(project=project).first() or Catalogue(project=project)


def bump_revision(project: Project) -> None:
    """Invalidate the cached rule sets of the project."""
    Catalogue.objects.get_or_create(project=project)
    Catalogue.objects.filter(project=project).update(revision=F("revision") + 1)


@transaction.atomic
def update_details(
    *, actor: Actor, name: str, details: Details, reason: str = "", clear_launch_date: bool = False
) -> bool:
    """Return whether anything changed. A None in `details` leaves that field as it is."""
    actor.require(Right.EDIT)
    projects.lock(actor.project)
    skill = named(actor.project, name)
    values = {field: value for field, value in msgspec.structs.asdict(details).items() if value is not None}
    if clear_launch_date:
        values["launch_date"] = None
    if changes := audit.changes(audit.snapshot(skill, values), values):
        Skill.objects.filter(pk=skill.pk).update(**values)
        audit.record(actor.project, actor.user, RegistryAudit.SKILL_DESCRIBED, skill.subject, changes, reason)
    return bool(changes)


def versions_to_compare(skill: Skill, old: str = "", new: str = "") -> tuple[Version | None, Version]:
    """By default `new` is the candidate or the latest, and `old` is the stable or the preceding version."""
    release = skill.release
    new = new or release.candidate
    newer = version(skill, new) if new else skill.versions.latest("id")
    if old := old or ("" if release.stable == newer.label else release.stable):
        return version(skill, old), newer
    return skill.versions.filter(id__lt=newer.pk).last(), newer


def declared_risks(skill: Skill) -> dict[str, str]:
    """The risk that each version's definition declares, by label."""
    return dict(skill.versions.values_list("label", "risk"))


def manifest_of(skill: Skill, version: Version) -> Manifest:
    details = Details(**{field: getattr(skill, field) for field in Details.__struct_fields__})
    return Manifest(skill.name, version.behaviour, details, declared_version=version.label)


def live_manifests(
    project: Project, user_id: str = "", members: Members | None = None, environment: str = PRODUCTION
) -> list[Manifest]:
    """The stable versions, sorted by skill. Given a `user_id` and groups' `members`, that user's versions."""
    skills_by_id = {skill.pk: skill for skill in environments.bind(project.skills.all(), environment)}
    labels = {
        skill.pk: assignment.assign(skill.name, skill.release, members or {}, user_id).version
        for skill in skills_by_id.values()
    }
    versions = Version.objects.filter(skill__project=project, label__in=set(labels.values()))
    assigned = (version for version in versions if labels.get(version.skill_id) == version.label)
    manifests = [manifest_of(skills_by_id[version.skill_id], version) for version in assigned]
    return sorted(manifests, key=lambda manifest: manifest.name)


def match_live_version(skill: Skill, manifest: Manifest) -> Manifest:
    """Return the live version that a tool list's entry describes, or else `manifest` unchanged.

    A tool list holds only part of a definition. If that part is unchanged, a push must not add a version.
    """
    if manifest.declared_version or not formats.is_tool_list(manifest.source):
        return manifest
    release, digest = skill.release, manifest.behaviour.digest
    labels = [label for label in (release.stable, release.candidate) if label]
    for label in [] if manifest.version in labels else labels:
        live_manifest = manifest_of(skill, version(skill, label))
        if any(copy.behaviour.digest == digest for copy in formats.round_trips(live_manifest)):
            return replace(manifest, behaviour=live_manifest.behaviour, declared_version=label)
    return manifest
