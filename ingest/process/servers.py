"""Giving each call of an MCP server's tool its skill's name. `telemetry.servers` has the rules."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import msgspec
from django.db import transaction

from ingest.common import tools
from ingest.common.tools import Tool
from ingest.process.trace.offers import Offers
from ingest.process.trace.tree import Node, TraceTree
from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.core.times import DAY
from skillops.registry.models import Sighting, Skill
from skillops.registry.owners import Owners
from skillops.telemetry import servers
from skillops.telemetry.queries import metrics
from skillops.telemetry.rows import Call
from skillops.telemetry.scope import Scope
from skillops.telemetry.servers import ServerTools
from skillops.telemetry.spans import MCP_PREFIX, STAND_IN_SOURCE, Span

MAX_CALLS_TRIED = 64  # so that assembly takes linear time
USES_WITHIN_US = 30 * DAY  # how far back an agent's calls show which server's tool it has
_FIRST_VERSION = re.compile(r"v?(?:0\.){0,2}1(?:\.0){0,2}")  # unrelated servers share these by chance


class SkillNames:
    """The skills of one batch's tools. The database is not read until a call may have a server."""

    def __init__(self, project_id: int, spans: Sequence[Span]) -> None:
        self._project_id, self._spans = project_id, spans
        self._names: dict[tuple[str, str, str], str] = {}
        self._owners = Owners(project_id)
        # Each definition that a server's call was made from: its name, itself, its span and the server.
        self.served: list[tuple[str, Tool, Span, str]] = []
        self._servers_by_digest = defaultdict[tuple[str, str], set[str]](set)  # by tool and digest
        self._read_tools: set[str] = set()  # those whose stored sightings are in `_servers_by_digest`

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
            name = self._names[key] = self._owners.server_tools.skills(tool, server).get(
                environment
            ) or self._claim(*key, version)
        return name

    def _claim(self, tool: str, server: str, environment: str, version: str) -> str:
        if self._full_table:
            return self._full_table.choose(tool, server, environment)
        is_same_skill = self._is_version_of(tool, version or self._versions.get((tool, server), ""))
        qualified = servers.qualified_name(server, tool)
        is_registered = Skill.objects.filter(project_id=self._project_id, name=qualified).exists()
        default = qualified if is_registered else tool
        with transaction.atomic():
            projects.lock(Project(pk=self._project_id))  # another worker may hold another server's first call
            stored = ServerTools(self._project_id, [tool])
            name = stored.claim(tool, server, environment, is_same_skill=is_same_skill, default=default)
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
        renamed_tools, stand_ins, offers = set(), [], Offers(tree)
        in_trace = defaultdict[tuple[str, str], set[str]](set)  # servers, by tool and agent
        for node, call in tree.calls:
            if call.skill.startswith(MCP_PREFIX):
                call.skill, call.server = self._owners.split(call.skill, call.server)
            if call.server:
                in_trace[call.skill, call.agent].add(call.server)
                self._note_definitions(node, call.server, offers)
                if not node.has_skill_name:
                    call.skill = self.name_of(call.skill, call.server, call.environment, call.version)
                if call.skill != node.span.name:
                    call.tool = node.span.name
                    renamed_tools.add(node.span.name)
            elif node.span.source == STAND_IN_SOURCE:
                stand_ins.append((node, call))
        for node, call in stand_ins:
            tool, shown = call.skill, offers.to(node.chosen_by).get(call.skill)
            call.server = _only(self._likely_servers(call, shown, in_trace[tool, call.agent]))
            call.skill = self.name_of(tool, call.server, call.environment)
            if call.skill != tool:
                renamed_tools.add(tool)
        if renamed_tools:
            _rename_mentions(tree, renamed_tools, self._offered_skill)

    def _offered_skill(self, name: str) -> str:
        return self._owners.skill_of(*self._owners.split(name)) if name.startswith(MCP_PREFIX) else name

    def _note_definitions(self, node: Node, server: str, offers: Offers) -> None:
        name = node.span.name
        for source, defined in (
            (node, tools.defined_by(node.span)),
            (node.chosen_by, offers.to(node.chosen_by)),
        ):
            if source and (tool := defined.get(name)):
                self.served.append((name, tool, source.span, server))
                self._servers_by_digest[name, tool.digest].add(server)

    def _likely_servers(self, call: Call, shown: Tool | None, in_trace: set[str]) -> Iterator[set[str]]:
        """Yield the servers that a call which never ran may have been meant for, the best evidence first."""
        tool, known = call.skill, self._owners.server_tools.servers(call.skill)
        if shown and shown.known_parts:
            if known and tool not in self._read_tools:
                self._read_tools.add(tool)
                rows = Sighting.objects.filter(project=self._project_id, tool=tool).exclude(server="")
                for digest, server in rows.values_list("digest", "server"):
                    self._servers_by_digest[tool, digest].add(server)
            yield self._servers_by_digest[tool, shown.digest]
        yield in_trace
        if shown and known:
            skills = self._owners.registered_with(tool, shown)
            yield {server for server, its_skills in known.items() if skills.intersection(its_skills.values())}
        earlier = {
            server
            for server, its_skills in known.items()
            if (call.agent, server, its_skills.get(call.environment), call.environment) in self._earlier_uses
        }
        yield earlier | self._servers_in_batch.get((tool, call.agent), set())

    @cached_property
    def _earlier_uses(self) -> set[tuple[str, ...]]:
        starts = [span.start_us for span in self._spans]
        scope = Scope(self._project_id, max(0, min(starts) - USES_WITHIN_US), max(starts) + DAY)
        by = ["agent", "server", "skill", "environment"]
        return set(metrics.grouped(scope, by, counts=["calls"], percentiles=False))

    @cached_property
    def _servers_in_batch(self) -> dict[tuple[str, str], set[str]]:
        """By tool and agent, from the traces that name one agent. They may not be assembled yet."""
        agents, found = defaultdict(set), defaultdict(set)
        for span in self._spans:
            if span.agent:
                agents[span.trace_id].add(span.agent)
        for span in self._spans:
            if span.server and span.kind == "skill" and len(agents[span.trace_id]) == 1:
                found[span.name, min(agents[span.trace_id])].add(span.server)
        return found


def _only(evidence: Iterator[set[str]]) -> str:
    """Narrow the servers by each piece of evidence that agrees, until one is left. Otherwise return ""."""
    left: set[str] = set()
    for found in evidence:
        left = left & found or left or found
        if len(left) == 1:
            return min(left)
    return ""


def _rename_mentions(tree: TraceTree, renamed: set[str], offered_skill: Callable[[str], str]) -> None:
    """A model names a tool without its server, so the trace's calls of it have to say which was meant."""
    calls_by_tool = defaultdict[str, list[tuple[Node, Call]]](list)
    for node, call in tree.calls:
        if node.span.name in renamed:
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
            names = dict.fromkeys(
                name for tool in offered for name in skills.get(tool) or [offered_skill(tool)]
            )
            renamed_candidates[call.candidates] = msgspec.json.encode(list(names)).decode()
        call.candidates = renamed_candidates[call.candidates]
