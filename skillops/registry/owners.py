"""Which skill a tool is, when a model's list of tools gives its name and no server."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from skillops.registry import server_lists
from skillops.registry.models import Sighting, Skill, Version
from skillops.registry.tool_definition import ToolDefinition
from skillops.telemetry.servers import ServerTools, qualified_name
from skillops.telemetry.spans import split_mcp_name


class Owners:
    """Reads a project's servers and registry on first use. Make one for each request or round."""

    def __init__(self, project_id: int) -> None:
        self._project_id = project_id
        self._contents: dict[str, list[ToolDefinition]] = {}

    @cached_property
    def server_tools(self) -> ServerTools:
        return ServerTools(self._project_id)

    @cached_property
    def _registered(self) -> set[str]:
        return set(Skill.objects.filter(project=self._project_id).values_list("name", flat=True))

    @cached_property
    def _pushed(self) -> set[tuple[str, str]]:
        """Each skill's name, with the server that its file is named after."""
        rows = Version.objects.filter(skill__project=self._project_id).values_list("skill__name", "source")
        return {(name, server_lists.server_of_file(source)) for name, source in rows.distinct()}

    @cached_property
    def _names_by_skill(self) -> dict[str, set[str]]:
        names = defaultdict(set)
        for name in (
            Sighting.objects.filter(project=self._project_id).values_list("tool", flat=True).distinct()
        ):
            for skill in self.namesakes(name):
                names[skill].add(name)
        return names

    def split(self, name: str, server: str = "") -> tuple[str, str]:
        """Return the tool and its server. A long name stays if it is registered, or its server is unknown."""
        in_name, tool = split_mcp_name(name)
        if not (in_name and tool) or name in self._registered:
            return name, server
        if in_name in self.server_tools.servers(tool) or qualified_name(in_name, tool) in self._registered:
            return tool, in_name
        return (tool, server or in_name) if server or (tool, in_name) in self._pushed else (name, "")

    def skill_of(self, tool: str, server: str, environment: str = "") -> str:
        if known := self.server_tools.skills(tool, server):
            return known.get(environment) or next(iter(known.values()))
        return name if server and (name := qualified_name(server, tool)) in self._registered else tool

    def namesakes(self, name: str) -> set[str]:
        """The skills that a model may be offered under this name."""
        tool, server = self.split(name)
        if server:
            return {self.skill_of(tool, server)}
        skills = {skill for known in self.server_tools.servers(tool).values() for skill in known.values()}
        return skills | ({tool} & self._registered) or {tool}

    def names_of(self, skills: Iterable[str]) -> set[str]:
        """The names that models were shown, and that may mean one of these skills."""
        return {name for skill in skills for name in self._names_by_skill.get(skill, ())}

    def registered_with(self, name: str, content: ToolDefinition) -> set[str]:
        """The name's skills that have this definition in a registered version."""
        skills = self.namesakes(name) & self._registered
        for skill in skills - self._contents.keys():
            versions = Version.objects.filter(skill__project=self._project_id, skill__name=skill)
            self._contents[skill] = [ToolDefinition.of(version.behaviour) for version in versions]
        return {skill for skill in skills if any(each.matches(content) for each in self._contents[skill])}

    def by_skill(self, rows: Collection[Sighting]) -> dict[str, list[Sighting]]:
        """Group all the sightings of some tools. One whose skill cannot be told is left out."""
        by_skill, called = defaultdict(list), defaultdict(set)
        for row in rows:
            if row.server:
                skill = self.skill_of(*self.split(row.tool, row.server), row.environment)
                by_skill[skill].append(row)
                called[row.tool, row.digest].add(skill)
        namesakes = {name: self.namesakes(name) for name in {row.tool for row in rows}}
        for row in rows:
            if not row.server:
                if len(skills := namesakes[row.tool]) > 1:
                    content = ToolDefinition(row.description, row.parameters)
                    skills = called[row.tool, row.digest] | self.registered_with(row.tool, content)
                if len(skills) == 1:
                    by_skill[min(skills)].append(row)
        return by_skill
