"""The registered versions of a project's skills, cached until the registry's revision counter changes."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache

import msgspec

from ingest.common import schemas
from skillops.accounts.models import Project
from skillops.definitions.manifest import Behaviour
from skillops.definitions.risk import Risk
from skillops.registry import skills
from skillops.registry.models import Skill, Version

DEFAULT_LABEL = ""  # a Registry's key for the stable version, or else the latest


class RegisteredVersion:
    """One version of a skill. Its definition is parsed on first use, since most old versions never run."""

    def __init__(self, label: str, definition_json: str, high_risk: bool) -> None:
        self.label, self.definition_json, self.high_risk = label, definition_json, high_risk

    @cached_property
    def behaviour(self) -> Behaviour:
        return msgspec.json.decode(self.definition_json, type=Behaviour)

    @cached_property
    def schema(self) -> schemas.Schema | None:
        return schemas.compile_schema(self.behaviour.parameters)

    @cached_property
    def safe_to_repeat(self) -> str:
        """When repeating a call is harmless: "always", only with an idempotency "key", or "never"."""
        behaviour = self.behaviour
        if behaviour.idempotency is None:
            return "key" if self.high_risk or behaviour.retry_on_timeout is False else "always"
        return {"none": "never", "key": "key"}.get(behaviour.idempotency, "always")


Registry = Mapping[str, Mapping[str, RegisteredVersion]]  # by skill name, then by version label


def load_registry(project: Project) -> Registry:
    return _cached_registry(project.id, (project.created_at, skills.catalogue(project).revision))


@lru_cache(maxsize=32)
def _cached_registry(project_id: int, _cache_key: object) -> Registry:
    # The revision was read first, so a concurrent change at worst causes one extra reload.
    releases = {skill.name: skill.release for skill in Skill.objects.filter(project=project_id)}
    versions = Version.objects.filter(skill__project=project_id)
    registry: dict[str, dict[str, RegisteredVersion]] = defaultdict(dict)
    for name, label, risk, definition in versions.values_list("skill__name", "label", "risk", "definition"):
        if release := releases.get(name):
            # A version's own declared risk counts too, unless the skill's rating overrides it (`rated`).
            high_risk = release.risk == Risk.HIGH or (risk == Risk.HIGH and label not in release.rated)
            by_label = registry[name]
            by_label[label] = RegisteredVersion(label, definition, high_risk)
            by_label[DEFAULT_LABEL] = by_label.get(release.stable or label, by_label[label])
    return dict(registry)
