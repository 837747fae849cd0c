"""Naming the tools in pushed MCP tool lists, so that two servers' tools of one name become two skills."""

import re
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import PurePosixPath

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.definitions import formats
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog
from skillops.registry import skills
from skillops.registry.models import Version
from skillops.telemetry.servers import REGISTRY, ServerTools

_GENERIC_STEM = re.compile(r"(?:[-_.]?(?:mcp|tools?|list))+", re.I)
_VERSION_SUFFIX = re.compile(r"(?:^|[-_. @](?=v|\d+[-.]))v?\d[-\d.]*$")


def name_tools(
    project: Project, manifests: list[Manifest], problems: ProblemLog, *, save: bool = False
) -> list[Manifest]:
    """Return the manifests under their skills' names. To `save` those, lock the project first."""
    by_tool = defaultdict[str, list[Manifest]](list)
    tools_by_file = defaultdict[str, set[str]](set)
    for manifest in manifests:
        if manifest.server is not None:
            by_tool[manifest.name].append(manifest)
            tools_by_file[manifest.source].add(manifest.name)
    stored, names = ServerTools(project.pk, by_tool), {}
    current = {skill.name: skills.current_version(skill) for skill in project.skills.filter(name__in=by_tool)}
    registered_by_file = defaultdict[str, set[str]](set)
    versions = Version.objects.filter(skill__project=project, source__in={v.source for v in current.values()})
    for source, name in versions.values_list("source", "skill__name"):
        registered_by_file[source].add(name)

    for tool, namesakes in by_tool.items():
        is_shared = any(
            _server(one) != _server(other)
            and (
                not _may_be_versions(one, other)
                or _are_unrelated(tools_by_file[one.source], tools_by_file[other.source])
            )
            for one, other in pairwise(sorted(namesakes, key=lambda each: each.declared_version))
        )
        if version := current.get(tool):
            # The skill stays with the server that it came from, whichever file sorts first.
            namesakes.sort(key=partial(_is_unlike, version))
            first, holder = namesakes[0], server_of_file(version.source)
            if (
                formats.is_tool_list(version.source)
                and first.declared_version in ("", version.label)
                and not stored.skills(tool, _server(first))
                and all(_is_unlike(version, first))
                and _are_unrelated(tools_by_file[first.source], registered_by_file[version.source])
            ):
                is_shared = True
                if not stored.is_taken(tool, REGISTRY):
                    stored.claim(tool, holder, REGISTRY)
        for manifest in namesakes:
            known = stored.skills(tool, server := _server(manifest))
            # A file's name alone is weak evidence: a renamed file must not make a new skill.
            if manifest.server or is_shared or known:
                is_new = REGISTRY not in known
                names[manifest.source, tool] = name = stored.claim(tool, server, REGISTRY)
                if is_new and name != tool:
                    message = _(
                        "Another server has this tool too. The one on %(server)s is the skill %(skill)s."
                    )
                    problems.warn(manifest.source, tool, message % {"server": server, "skill": name})
    if save:
        stored.save()
    return [replace(entry, name=names.get((entry.source, entry.name), entry.name)) for entry in manifests]


def _may_be_versions(one: Manifest, other: Manifest) -> bool:
    """Whether the versions that two tools declare let them be one skill's."""
    if one.declared_version != other.declared_version:
        return True
    return bool(one.declared_version) and one.behaviour.digest == other.behaviour.digest


def _is_unlike(version: Version, manifest: Manifest) -> tuple[bool, bool]:
    """Whether the definitions differ, and whether their servers' names do."""
    return manifest.behaviour.digest != version.digest, _server(manifest) != server_of_file(version.source)


def _are_unrelated(tools: set[str], others: set[str]) -> bool:
    """Whether two lists share at most half of their tools, unlike two releases of one server."""
    return 2 * len(tools & others) <= min(len(tools), len(others))


def _server(manifest: Manifest) -> str:
    return manifest.server or server_of_file(manifest.source)


def server_of_file(path: str) -> str:
    """Return `crm` for `crm.json`, `crm-v2.json` and `crm/v2/tools.json`."""
    file = PurePosixPath(path)
    words = (_VERSION_SUFFIX.sub("", part[:200]) for part in (file.stem, *reversed(file.parent.parts)))
    return next((word for word in words if word.strip("./") and not _GENERIC_STEM.fullmatch(word)), "tools")
