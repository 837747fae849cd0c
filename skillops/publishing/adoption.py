"""Registers skills from what their traffic or a gateway says. Agents keep running what they ran before."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core import environment_names
from skillops.core.errors import InvalidRequest, NotFound
from skillops.definitions.manifest import Behaviour, Details, Manifest
from skillops.gateways import reported_tools
from skillops.gateways.models import REPORTED, ReportedTool
from skillops.publishing import registration, upstream_changes
from skillops.registry import drift, skills
from skillops.registry.models import ADOPTED, Version
from skillops.telemetry.queries import call_list, lineage
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

# The cap for one skill. Each version costs two queries, and a sender could name a new version in every call.
MAX_VERSIONS = 100


def adopt(*, actor: Actor, scope: Scope, names: Sequence[str]) -> list[str]:
    """Register what the traffic and gateways show, and the registry lacks. Returns the skills that gained."""
    actor.require(Right.EDIT)
    traffic, pairs = drift.versions_seen(scope), []  # the (skill, version) pairs to register
    reported, from_reports = reported_tools.by_skill(reported_tools.current(actor.project.pk)), []
    for name in dict.fromkeys(names):
        if skill := skills.find(actor.project, name):
            labels = set(skill.versions.values_list("label", flat=True))
            pairs += [(name, label) for label in unregistered_versions(name, traffic.get(name, {}), labels)]
        elif name in reported:
            pairs += [(name, label) for label in unregistered_versions(name, traffic.get(name, {}), set())]
            from_reports.append(_reported_manifest(reported[name], scope))
        elif name not in traffic:
            raise NotFound(_("No call of %s matches this period and these filters.") % name[:200])
        elif refusal := drift.why_unregistrable(name, drift.most_called(traffic[name])):
            raise InvalidRequest(refusal, field="skills")
        else:
            pairs += [(name, label) for label in unregistered_versions(name, traffic[name], set()) or [""]]
    manifests = _manifests(scope, pairs) + from_reports
    gained = {manifest.name for manifest in manifests}
    with transaction.atomic():
        projects.lock(actor.project)
        register_all(actor, manifests)
        for tool in upstream_changes.upstream_tools(actor.project):
            if tool.skill.name in names:
                tool.check(actor)
                if tool.needs_review and tool.version is None:  # reports may register only so many
                    tool.register(actor)
                    gained.add(tool.skill.name)
    return [name for name in dict.fromkeys(names) if name in gained]


def _reported_manifest(rows: list[ReportedTool], scope: Scope) -> Manifest:
    """The tool's whole definition, from the scope's environment or from production if it is there."""
    wanted = environment_names.canonical(scope.environment or "")
    row = min(rows, key=lambda each: each.environment != wanted)
    return Manifest(row.skill, row.behaviour, Details(display_name=row.title or None), source=REPORTED)


def manifests_to_adopt(project: Project, scope: Scope, pairs: Iterable[tuple[str, str]]) -> list[Manifest]:
    """Build a manifest from the traffic for each (skill, version) pair that is not registered."""
    registered = set(Version.objects.filter(skill__project=project).values_list("skill__name", "label"))
    if not (missing := [pair for pair in pairs if pair[1] and pair not in registered]):
        return []
    traffic = drift.versions_seen(scope)
    return _manifests(scope, [(name, label) for name, label in missing if label in traffic.get(name, ())])


@transaction.atomic
def register_all(actor: Actor, manifests: Iterable[Manifest]) -> None:
    """Register adopted manifests. Build them first, so that the project is not locked during queries."""
    for manifest in manifests:
        registration.register(actor=actor, manifest=manifest, evaluate=False, already_running=True)


def unregistered_versions(name: str, versions: Mapping[str, Stats], existing: set[str]) -> list[str]:
    """The versions to adopt. The most called comes last, to become the latest and the default choice."""
    valid = (label for label in versions.keys() - existing - {""} if not drift.why_unregistrable(name, label))
    return sorted(valid, key=lambda label: (versions[label].calls, label))[-MAX_VERSIONS:]


def _manifests(scope: Scope, pairs: Sequence[tuple[str, str]]) -> list[Manifest]:
    edges, manifests = lineage.nested_edges(scope), []  # in each edge, `source` calls `target`
    for name, version in pairs:
        attributes = call_list.latest_attributes(scope.replace(skill=name, version=version))
        behaviour = Behaviour(
            description=_find_attribute(attributes, str, "tool.description") or "",
            parameters=_find_attribute(attributes, dict, "tool.json_schema", "tool.parameters"),
            depends_on=tuple(sorted({edge.target for edge in edges if edge.source == name} - {name})),
        )
        manifests.append(Manifest(name=name, behaviour=behaviour, declared_version=version, source=ADOPTED))
    return manifests


def _find_attribute(attributes: dict[str, Any], value_type: type, *endings: str) -> Any:
    """The first attribute of this type whose name has one of these endings.

    OpenInference uses the names as they are, and the GenAI conventions prefix them with `gen_ai.`.
    """
    for key, value in attributes.items():
        if key.endswith(endings):
            if value_type is dict and isinstance(value, str):
                with suppress(msgspec.DecodeError):
                    value = msgspec.json.decode(value)
            if isinstance(value, value_type):
                return value
    return None
