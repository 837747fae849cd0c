"""Registers skills from what their traffic says about them. Agents keep running what they ran before."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import InvalidRequest, NotFound
from skillops.definitions.manifest import Behaviour, Manifest
from skillops.publishing import registration
from skillops.registry import drift, skills
from skillops.registry.models import ADOPTED, Version
from skillops.telemetry.queries import call_list, lineage
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

# The cap for one skill. Each version costs two queries, and a sender could name a new version in every call.
MAX_VERSIONS = 100


def adopt(*, actor: Actor, scope: Scope, names: Sequence[str]) -> list[str]:
    """Register the versions in the traffic that the registry lacks. Returns the skills that gained any."""
    actor.require(Right.EDIT)
    traffic, pairs = drift.versions_seen(scope), []  # the (skill, version) pairs to register
    for name in dict.fromkeys(names):
        if skill := skills.find(actor.project, name):
            labels = set(skill.versions.values_list("label", flat=True))
            pairs += [(name, label) for label in unregistered_versions(name, traffic.get(name, {}), labels)]
        elif name not in traffic:
            raise NotFound(_("No call of %s matches this period and these filters.") % name[:200])
        elif refusal := drift.why_unregistrable(name, drift.most_called(traffic[name])):
            raise InvalidRequest(refusal, field="skills")
        else:
            pairs += [(name, label) for label in unregistered_versions(name, traffic[name], set()) or [""]]
    register_all(actor, _manifests(scope, pairs))
    return list(dict.fromkeys(name for name, _version in pairs))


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
