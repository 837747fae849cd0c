"""Giving each call of an MCP server's tool its skill's name. `telemetry.servers` has the rules."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import msgspec
from django.db import transaction

from ingest.process.trace.tree import Node, TraceTree
from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.registry.models import Skill
from skillops.telemetry import servers
from skillops.telemetry.rows import Call
from skillops.telemetry.servers import ServerTools
from skillops.telemetry.spans import Span

MAX_CALLS_TRIED = 64  # so that assembly takes linear time
_FIRST_VERSION = re.compile(r"v?(?:0\.){0,2}1(?:\.0){0,2}")  # unrelated servers share these by chance


class SkillNames:
    """The skills of one batch's tools. The database is not read until a call has a server."""

    def __init__(self, project_id: int, spans: Sequence[Span]) -> None:
        self._project_id, self._spans = project_id, spans
        self._names: dict[tuple[str, str, str], str] = {}

    @cached_property
    def _stored(self) -> ServerTools:
        return ServerTools(
            self._project_id, {span.name for span in self._spans if span.server or span.kind == "skill"}
        )

    @cached_property
    def _full_table(self) -> ServerTools | None:
        return None if servers.room_left(self._project_id) else ServerTools(self._project_id)

    @cached_property
    def _versions(self) -> dict[tuple[str, str], str]:
        return {(span.name, span.server): span.version for span in self._spans if span.version}

    def name_of(self, tool: str, server: str, environment: str, version: str = "") -> str:
        if not server:
            return tool
        if (name := self._names.get(key := (tool, server, environment))) is None:
            name = self._names[key] = self._stored.skills(tool, server).get(environment) or self._claim(
                *key, version
            )
        return name

    def _claim(self, tool: str, server: str, environment: str, version: str) -> str:
        if self._full_table:
            return self._full_table.choose(tool, server, environment)
        is_same_skill = self._is_version_of(tool, version or self._versions.get((tool, server), ""))
        with transaction.atomic():
            projects.lock(Project(pk=self._project_id))  # another worker may hold another server's first call
            stored = ServerTools(self._project_id, [tool])
            name = stored.claim(tool, server, environment, is_same_skill=is_same_skill)
            if not stored.save():
                del self._full_table
        return name

    def _is_version_of(self, name: str, version: str) -> bool:
        """Whether the version shows that a call is the registered skill's, whichever server ran it."""
        skills = Skill.objects.filter(project_id=self._project_id, name=name, versions__label=version)
        skill = skills.first() if version else None
        return bool(skill and (version == skill.release.candidate or not _FIRST_VERSION.fullmatch(version)))

    def apply(self, tree: TraceTree) -> None:
        """Rename the trace's calls, and the other places where a call names a skill."""
        renamed_tools = set()
        for node, call in tree.calls:
            if call.server:
                call.skill = self.name_of(call.skill, call.server, call.environment, call.version)
                if call.skill != node.span.name:
                    renamed_tools.add(node.span.name)
        if renamed_tools:
            _rename_mentions(tree, renamed_tools)


def _rename_mentions(tree: TraceTree, tools: set[str]) -> None:
    """A model names a tool without its server, so the trace's calls of it have to say which was meant."""
    calls_by_tool = defaultdict[str, list[tuple[Node, Call]]](list)
    for node, call in tree.calls:
        if node.span.name in tools:
            calls_by_tool[node.span.name].append((node, call))
    skills = {tool: sorted({call.skill for _, call in calls}) for tool, calls in calls_by_tool.items()}
    renamed_candidates = {"": ""}
    for node, call in tree.calls:
        if calls := calls_by_tool.get(call.next_skill):
            index = bisect_right(calls, node.span.start_us, key=lambda pair: pair[0].span.start_us)
            # Calls that were chosen together with this one are not its next decision.
            later = (
                c
                for n, c in calls[index : index + MAX_CALLS_TRIED]
                if not n.chosen_by or n.chosen_by is not node.chosen_by
            )
            call.next_skill = next(later, calls[-1][1]).skill
            if call.next_action == "retry" and call.next_skill != call.skill:
                call.next_action = "call_skill"
        if call.candidates not in renamed_candidates:
            offered = msgspec.json.decode(call.candidates)
            names = dict.fromkeys(name for tool in offered for name in skills.get(tool, [tool]))
            renamed_candidates[call.candidates] = msgspec.json.encode(list(names)).decode()
        call.candidates = renamed_candidates[call.candidates]


def skill_names(project_id: int, spans: Sequence[Span]) -> SkillNames:
    return SkillNames(project_id, spans)
