"""The live catalogue, in the formats that a push reads."""

import hashlib
import re
import unicodedata
from collections import Counter
from typing import Any

from skillops.accounts.models import Project
from skillops.registry import formats
from skillops.registry.manifest import Details, Manifest
from skillops.registry.models import Skill, Version
from skillops.rollouts import deciding, rules

# Windows keeps these names for devices, and a push does not look into the last.
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|node_modules", re.I)
_FOLDER_BYTES = 200


def manifest_of(skill: Skill, version: Version) -> Manifest:
    details = Details(**{field: getattr(skill, field) for field in Details.__struct_fields__})
    return Manifest(
        name=skill.name, behaviour=version.behaviour, details=details, declared_version=version.label
    )


def live(project: Project, user_id: str = "", members: deciding.Members | None = None) -> list[Manifest]:
    """The stable versions or, given an end user and the groups' `members`, the versions that they get."""
    skills = {skill.pk: (skill, skill.release) for skill in project.skills.all()}

    labels = {
        pk: deciding.decide(one.name, release, members or {}, user_id).version
        for pk, (one, release) in skills.items()
    }
    versions = Version.objects.filter(skill__project=project, label__in=set(labels.values()))
    found = [
        manifest_of(skills[one.skill_id][0], one) for one in versions if labels.get(one.skill_id) == one.label
    ]
    return sorted(found, key=lambda one: one.name)


def export(project: Project, format_name: str, user_id: str = "") -> Any:
    """A tool list as its provider takes it, or folders as the `files` that a push takes."""
    manifests = live(project, user_id, rules.current(project).members if user_id else None)
    if format_name in formats.LISTS:
        tools = list(map(formats.LISTS[format_name], manifests))
        return {"tools": tools} if format_name == "mcp" else tools
    file, write = formats.FOLDERS[format_name]
    places = folders([one.name for one in manifests])
    return {"files": [{"path": f"{places[one.name]}/{file}", "content": write(one)} for one in manifests]}


def folders(names: list[str]) -> dict[str, str]:
    """A skill's own name where every file system takes it and tells it from the others."""
    uses = Counter(map(_folded, names))
    found = {}
    for name in names:
        safe = re.sub(r"[^\w.-]|^[.-]|\.$", "_", name).encode()[:_FOLDER_BYTES].decode(errors="ignore")
        if safe != name or uses[_folded(name)] > 1 or _RESERVED.fullmatch(name):
            # No name that is kept holds a `+`, so this one is unlike them all.
            safe = f"{safe.replace('.', '_')}+{hashlib.sha256(name.encode()).hexdigest()[:10]}"
        found[name] = safe
    return found


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKD", name).casefold()
