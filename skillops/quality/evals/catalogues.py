"""A catalogue as a router sees it: names, descriptions and parameter schemas."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from skillops.accounts.models import Project
from skillops.definitions.manifest import Behaviour
from skillops.quality.evals.models import Router, Snapshot
from skillops.registry import skills

Tool = dict[str, Any]  # {"description": ..., "parameters": a JSON Schema or None}
Tools = dict[str, Tool]  # by skill name

# The fields of a case that affect its score.
SCORED_FIELDS = ("id", "digest", "expected_skill", "expected_params")


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def as_tool(behaviour: Behaviour) -> Tool:
    return {"description": behaviour.description, "parameters": behaviour.parameters}


def snapshot(project: Project, tools: Tools) -> Snapshot:
    """Store the catalogue, or return its snapshot if it is stored already."""
    content = msgspec.json.encode(dict(sorted(tools.items()))).decode()
    return Snapshot.objects.get_or_create({"content": content}, project=project, digest=digest(tools))[0]


@dataclass
class CurrentEvalInputs:
    """The catalogue, router and cases that an eval would use now. Each is read when it is first needed."""

    project: Project

    @cached_property
    def tools(self) -> Tools:
        return {skill.name: as_tool(skill.behaviour) for skill in skills.live_manifests(self.project)}

    @cached_property
    def digest(self) -> str:
        return digest(self.tools)

    @cached_property
    def router(self) -> Router:
        return self.project.routers.last() or Router(project=self.project)  # by default, the offline router

    @cached_property
    def has_cases(self) -> bool:
        return self.project.cases.exists()

    @cached_property
    def cases_digest(self) -> str:
        return digest(list(self.project.cases.values_list(*SCORED_FIELDS)))

    def alters(self, name: str, behaviour: Behaviour) -> bool:
        """Whether a router would see this definition as different from the skill's live definition."""
        return self.tools.get(name) != as_tool(behaviour)

    def with_changes(self, changed: Mapping[str, Behaviour]) -> Tools:
        return self.tools | {name: as_tool(new) for name, new in changed.items() if self.alters(name, new)}
