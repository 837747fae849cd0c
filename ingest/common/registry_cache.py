"""What the registry says about each skill, read once for each revision of the catalogue."""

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


class RegisteredVersion:
    """One version of a skill. Most never run again, so nothing is parsed until one does."""

    def __init__(self, label: str, stored: str, high_risk: bool) -> None:
        self.label, self.stored, self.high_risk = label, stored, high_risk

    @cached_property
    def behaviour(self) -> Behaviour:
        return msgspec.json.decode(self.stored, type=Behaviour)

    @cached_property
    def schema(self) -> schemas.Schema | None:
        return schemas.compile_schema(self.behaviour.parameters)

    @cached_property
    def repeats(self) -> str:
        """What makes a repeat harmless: "always", a "key", or "never"."""
        behaviour = self.behaviour
        if behaviour.idempotency is None:
            return "key" if self.high_risk or behaviour.retry_on_timeout is False else "always"
        return {"none": "never", "key": "key"}.get(behaviour.idempotency, "always")


# By skill and label. The label "" is the stable version, or else the latest.
Registry = Mapping[str, Mapping[str, RegisteredVersion]]


def load_registry(project: Project) -> Registry:
    return _registry(project.id, (project.created_at, skills.catalogue(project).revision))


@lru_cache(maxsize=32)
def _registry(project_id: int, _stamp: object) -> Registry:
    # Read after the stamp: a change in between is then at worst read twice.
    releases = {skill.name: skill.release for skill in Skill.objects.filter(project=project_id)}
    versions = Version.objects.filter(skill__project=project_id)
    registry: dict[str, dict[str, RegisteredVersion]] = defaultdict(dict)
    for name, label, risk, stored in versions.values_list("skill__name", "label", "risk", "definition"):
        if release := releases.get(name):
            high = release.risk == Risk.HIGH or (risk == Risk.HIGH and label not in release.rated)
            known = registry[name]
            known[label] = RegisteredVersion(label, stored, high)
            known[""] = known.get(release.stable or label, known[label])
    return dict(registry)
