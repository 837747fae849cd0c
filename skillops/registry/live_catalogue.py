"""The live catalogue, in the formats that a push reads."""

from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.definitions import formats
from skillops.definitions.manifest import Details, Manifest
from skillops.registry import assignment, skills
from skillops.registry.models import Skill, Version


def manifest_of(skill: Skill, version: Version) -> Manifest:
    details = Details(**{field: getattr(skill, field) for field in Details.__struct_fields__})
    return Manifest(
        name=skill.name, behaviour=version.behaviour, details=details, declared_version=version.label
    )


def live_manifests(
    project: Project, user_id: str = "", members: assignment.Members | None = None
) -> list[Manifest]:
    """The stable versions or, given an end user and the groups' `members`, the versions that they get."""
    skills = {skill.pk: (skill, skill.release) for skill in project.skills.all()}

    labels = {
        pk: assignment.assign(one.name, release, members or {}, user_id).version
        for pk, (one, release) in skills.items()
    }
    versions = Version.objects.filter(skill__project=project, label__in=set(labels.values()))
    found = [
        manifest_of(skills[one.skill_id][0], one) for one in versions if labels.get(one.skill_id) == one.label
    ]
    return sorted(found, key=lambda one: one.name)


def match_live_version(skill: Skill, manifest: Manifest) -> Manifest:
    """A tool list that says the same as a live version, as far as a tool list can, is that version."""
    if manifest.declared_version or not formats.is_tool_list(manifest.source):
        return manifest
    release, digest = skill.release, manifest.behaviour.digest
    labels = [label for label in (release.stable, release.candidate) if label]
    for label in [] if manifest.version in labels else labels:
        live = manifest_of(skill, skills.version(skill, label))
        if any(one.behaviour.digest == digest for one in formats.round_trips(live)):
            return replace(manifest, behaviour=live.behaviour, declared_version=label)
    return manifest
