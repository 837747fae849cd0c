"""The definitions that gateways and adapters show to models. Each process caches them with the rule set."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from django.db import transaction

from skillops.accounts.models import Project
from skillops.core.environment_names import PRODUCTION
from skillops.definitions.manifest import Behaviour
from skillops.gateways import reported_tools, tool_parts
from skillops.gateways.models import ReportedTool
from skillops.registry import exposure
from skillops.registry.models import EDITED, REWORDED, Version
from skillops.rollouts import rule_sets
from skillops.rollouts.rule_sets import RuleSet
from skillops.storage.relational import query_batches

# The words of `skillops_sdk.tools.REFUSAL`. They are for a model, so they are not translated.
REFUSAL = (
    "The tool {skill} is not available to this user at the moment, and nothing was done. Do not call it "
    "again. Use another tool if one fits, or tell the user that this cannot be done right now."
)


@dataclass(frozen=True)
class ServedTools:
    rule_set: RuleSet
    tools: dict[str, dict[str, Any]]  # by skill, in the format that docs/integrate/enforcing.md describes
    reporting_environments: frozenset[str]

    @cached_property
    def json(self) -> bytes:
        """The rule set with the key `tools`."""
        return self.rule_set.json[:-1] + b',"tools":' + msgspec.json.encode(self.tools) + b"}"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.json).hexdigest()

    def for_user(self, user_id: str) -> dict[str, list[dict[str, Any]]]:
        """The tools that are released to a user, and those withheld. One in neither list stays as it is."""
        tools, withheld = [], []
        for name, tool in self.tools.items():
            assignment = self.rule_set.assign(name, user_id)
            if assignment.version:
                version = tool["versions"][assignment.version]
                parts = {part: version[part] for part in ("description", "parameters", "upstream")}
                tools.append({"name": name, "version": assignment.version, **parts})
            elif not assignment.uses_default:
                withheld.append({"name": name, "why": assignment.why, "message": REFUSAL.format(skill=name)})
        return {"tools": tools, "withheld": withheld}


_cache: dict[tuple[int, str], ServedTools] = {}  # by project id and environment


def current(project: Project, environment: str = PRODUCTION) -> ServedTools:
    """The up-to-date definitions for an environment, given by its canonical name."""
    rule_set = rule_sets.current(project, environment)
    served = _current(project, rule_set, rule_set.environment)
    # An environment that follows production's releases may still have upstreams of its own.
    if environment != rule_set.environment and environment in served.reporting_environments:
        return _current(project, rule_set, environment)
    return served


def _current(project: Project, rule_set: RuleSet, environment: str) -> ServedTools:
    key = project.pk, environment
    if (cached := _cache.get(key)) and cached.rule_set.cache_key == rule_set.cache_key:
        return cached
    # What is read here may be newer than the rule set, but then that revision is never used again.
    served = _load(project, rule_set, environment)
    transaction.on_commit(lambda: _cache.update({key: served}))
    return served


def _load(project: Project, rule_set: RuleSet, environment: str) -> ServedTools:
    reported = reported_tools.by_skill(reported_tools.of_project(project.pk).filter(environment=environment))
    versions = Version.objects.filter(skill__project=project)
    ids, risks, upstreams = {}, defaultdict[str, dict[str, str]](dict), defaultdict[str, set[str]](set)
    for name, label, level, pk in versions.values_list("skill__name", "label", "risk", "pk"):
        ids[name, label], risks[name][label] = pk, level
    for version in versions.filter(definition__contains='"upstream":').select_related("skill"):
        upstreams[version.skill.name] |= {version.behaviour.upstream} - {""}
    defaults, labels = {}, {}
    for name, release in rule_set.releases.items():
        pinned = (row.default_version for row in reported.get(name, ()) if release.uses_default)
        defaults[name] = next((label for label in pinned if (name, label) in ids), "")
        labels[name] = sorted((release.live | {defaults[name]}) - {""})
    needed = [ids[name, label] for name in labels for label in labels[name]]
    loaded = {row.pk: row for some in query_batches(needed) for row in versions.filter(pk__in=some)}
    tools = {
        name: {
            "default_version": defaults[name] or None,
            "high_risk": exposure.is_high_risk(release, risks[name]),
            "upstreams": sorted(upstreams[name]),
            "versions": {
                label: _definition(loaded[ids[name, label]], reported.get(name, [])) for label in labels[name]
            },
        }
        for name, release in rule_set.releases.items()
    }
    reporting = project.reported_tools.order_by().values_list("environment", flat=True).distinct()
    return ServedTools(rule_set, tools, frozenset(reporting))


def _definition(version: Version, rows: list[ReportedTool]) -> dict[str, Any]:
    """What a version says of its tool. A null part is left as the tool has it."""
    behaviour = version.behaviour
    # A tool's own span may not word a definition as models are shown it, so an upstream must confirm it.
    if version.is_adopted and not any(version.label in dict(row.history).values() for row in rows):
        behaviour = Behaviour()
    parts = {part: _part(part, behaviour) for part in tool_parts.PARTS}
    parts |= {"hints": parts["hints"] or {}, "upstream": behaviour.upstream or None}
    return parts | {"rewords": _reworded_labels(version)}


def _reworded_labels(version: Version) -> list[str]:
    """The versions whose code this one runs, nearest first, if it was made by editing only a description."""
    labels = []
    while version.source in (REWORDED, EDITED):
        # An edit starts from the version that was current at the time, as `skills.current_version` finds it.
        event = version.skill.events.filter(at__lte=version.created_at).last()
        label = event and (event.release.stable or event.release.candidate)
        earlier = version.skill.versions.filter(pk__lt=version.pk)
        base = (earlier.filter(label=label) if label else earlier).last()
        description = version.behaviour.description
        if not base or msgspec.structs.replace(base.behaviour, description=description) != version.behaviour:
            break
        labels.append((version := base).label)
    return labels


def _part(part: str, behaviour: Behaviour) -> Any:
    value = getattr(behaviour, part)
    if part == "parameters" and value and value.get("type") != "object":
        # Providers require the type. Some senders' spans give a call's params in place of a schema.
        value = {"type": "object", **value} if "properties" in value else None
    # A model must not be shown a mask, and only the tool has the text that was masked.
    return None if tool_parts.has_mask(value) else value or None
