"""The live catalogue: the definitions of the versions that are stable now."""

from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.definitions import formats
from skillops.definitions.manifest import Details, Manifest
from skillops.registry import assignment, skills
from skillops.registry.assignment import Members
from skillops.registry.models import Skill, Version


def manifest_of(skill: Skill, version: Version) -> Manifest:
    details = Details(**{field: getattr(skill, field) for field in Details.__struct_fields__})
    return Manifest(skill.name, version.behaviour, details, declared_version=version.label)


def live_manifests(project: Project, user_id: str = "", members: Members | None = None) -> list[Manifest]:
    """The stable versions by name or, given an end user and the groups' `members`, the versions they get."""
    by_id = {skill.pk: skill for skill in project.skills.all()}
    labels = {
        skill.pk: assignment.assign(skill.name, skill.release, members or {}, user_id).version
        for skill in by_id.values()
    }
    versions = Version.objects.filter(skill__project=project, label__in=set(labels.values()))
    live = (version for version in versions if labels.get(version.skill_id) == version.label)
    manifests = [manifest_of(by_id[version.skill_id], version) for version in live]
    return sorted(manifests, key=lambda manifest: manifest.name)


def match_live_version(skill: Skill, manifest: Manifest) -> Manifest:
    """Return the live version that a tool list's entry describes, or else `manifest` unchanged.

    A tool list holds only part of a definition. If that part is the same, it must not make a new version.
    """
    if manifest.declared_version or not formats.is_tool_list(manifest.source):
        return manifest
    release, digest = skill.release, manifest.behaviour.digest
    labels = [label for label in (release.stable, release.candidate) if label]
    for label in [] if manifest.version in labels else labels:
        live = manifest_of(skill, skills.version(skill, label))
        if any(listed.behaviour.digest == digest for listed in formats.round_trips(live)):
            return replace(manifest, behaviour=live.behaviour, declared_version=label)
    return manifest
