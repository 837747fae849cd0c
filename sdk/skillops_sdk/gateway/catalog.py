"""The upstreams' tools as skills: their names, and what each end user is shown and may call.

Everything is decided from memory. It is also kept on disk, so that a restart changes no name and ends no hold
while an upstream or SkillOps is away.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skillops_sdk import client, files, tools
from skillops_sdk.background import StandingWarning
from skillops_sdk.rollouts import Definition, RuleSet
from skillops_sdk.tool_names import qualified_name
from skillops_sdk.tool_schemas import canonical_schema

Json = dict[str, Any]

HELD = (
    "The tool {name} has changed and is on hold until the change is reviewed, and nothing was done. Do not "
    "call it again. Use another tool if one fits, or tell the user that this cannot be done right now."
)


@dataclass
class ServerTool:
    """One upstream's tool."""

    definition: Json  # as the upstream last listed it
    skill: str = ""
    is_reported: bool = False  # SkillOps has said which skill it is
    is_canary: bool = False  # it runs only the versions that name its server
    is_listed: bool = True  # one that was removed is remembered, or putting it back would end a hold
    # Digests of the schemas that it has had since it was registered, and of the input schemas among them
    # that need no review: the first, and those that were released since.
    past_schemas: list[str] = field(default_factory=list)
    accepted_schemas: list[str] = field(default_factory=list)
    # By live version: the description and hints when it was first seen, for one that states none.
    first_seen: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    """A tool as clients know it. `home` is the server of the versions that name none."""

    tool: str
    skill: str
    home: str


@dataclass(frozen=True)
class Choice:
    """What one user gets of a route."""

    name: str
    route: Route
    assignment: tools.Assignment
    server: str
    refusal: str  # if the tool is to be hidden and refused


class Catalog:
    def __init__(self, servers: Sequence[str], state_file: Path) -> None:
        self._servers, self._state_file = servers, state_file
        self._tools: dict[str, dict[str, ServerTool]] = {}  # by server and name
        self.routes: dict[str, Route] = {}  # by the name that clients use
        self.canary_servers: set[str] = set()  # those that are home to no tool
        self._held: set[tuple[str, str, str]] = set()  # (server, tool, version)
        self._rules: RuleSet | None = None
        self._saved, self._save_problem = b"", StandingWarning()
        self.revision = 0  # rises whenever a user's list may have changed
        with suppress(OSError, ValueError, TypeError, AttributeError):
            self._tools = {
                server: {name: ServerTool(**tool) for name, tool in its_tools.items()}
                for server, its_tools in json.loads(state_file.read_bytes()).items()
                if server in servers
            }

    def knows(self, server: str) -> bool:
        return server in self._tools

    def has(self, server: str, tool: str) -> bool:
        return (found := self._tools.get(server, {}).get(tool)) is not None and found.is_listed

    def lists(self) -> dict[str, list[Json]]:
        """Each upstream's last list, in the file's order."""
        return {
            server: [tool.definition for tool in self._tools[server].values() if tool.is_listed]
            for server in self._servers
            if server in self._tools
        }

    def is_reported(self, server: str) -> bool:
        return all(tool.is_reported for tool in self._tools[server].values() if tool.is_listed)

    def set_lists(self, lists: dict[str, list[Json]]) -> None:
        for server, definitions in lists.items():
            known, listed = self._tools.get(server, {}), {}
            for definition in definitions:
                tool = listed[definition["name"]] = known.pop(definition["name"], ServerTool(definition))
                tool.definition, tool.is_listed = definition, True
            for tool in known.values():
                tool.is_listed = False
            self._tools[server] = listed | {name: tool for name, tool in known.items() if tool.past_schemas}
        self._rebuild()

    def set_answer(self, answer: Json) -> None:
        """Take what SkillOps answered to a report. It knows more than this gateway's own history."""
        for server, skills in answer["skills"].items():
            for name, skill in skills.items():
                if tool := self._tools.get(server, {}).get(name):
                    was_canary = tool.is_canary and tool.skill == skill and "canaries" not in answer
                    tool.is_canary = was_canary or name in answer.get("canaries", {}).get(server, ())
                    tool.skill, tool.is_reported = skill, True
                    if schema := answer.get("accepted_schemas", {}).get(server, {}).get(name):
                        _add(tool.past_schemas, _digest("input", schema))
                        tool.accepted_schemas = [_digest("input", schema)]
        self._rebuild()

    def follow_rules(self) -> None:
        """Catch up with the rules, which another thread polls."""
        if _current_rules() is not self._rules:
            self._rebuild()

    def choose(self, name: str, user: str) -> Choice | None:
        while True:
            self.follow_rules()
            route = self.routes.get(name) or Route(name, name, "")
            default = tools.definitions(route.skill).default_version
            assignment = tools.assign(route.skill, user, default=default)
            if _current_rules() is self._rules:  # else the holds are those of earlier rules
                break
        server = assignment.upstream or route.home
        if assignment.withheld:
            return Choice(name, route, assignment, server, tools.REFUSAL.format(skill=name))
        is_held = (server, route.tool, assignment.version) in self._held
        # With no route, it may be the tool of an upstream that has never answered.
        is_expected = assignment.version and any(not self.knows(each) for each in self._servers)
        if name not in self.routes and not is_expected:
            return None
        return Choice(name, route, assignment, server, HELD.format(name=name) if is_held else "")

    def tools_for(self, user: str) -> list[Json]:
        self.follow_rules()
        choices = (self.choose(name, user) for name in list(self.routes))
        return [self._shown(choice) for choice in choices if choice and choice.server and not choice.refusal]

    def _shown(self, choice: Choice) -> Json:
        tool, version = choice.route.tool, choice.assignment
        servers = (choice.server, choice.route.home, *self._servers)
        own = self._tools[next(server for server in servers if self.has(server, tool))][tool]
        shown: Json = own.definition | own.first_seen.get(version.version, {}) | {"name": choice.name}
        if version.description:
            shown["description"] = version.description
        if version.parameters:
            shown["inputSchema"] = version.parameters | {"type": "object"}
        # A client rejects a result without structured content if the tool has an output schema.
        if version.result_schema and "outputSchema" in shown:
            shown["outputSchema"] = version.result_schema
        if version.hints:
            # A version has no title. A client rejects the whole list over one hint of the wrong type.
            hints = {"title": (shown.get("annotations") or {}).get("title")} | version.hints
            shown["annotations"] = {
                key: value
                for key, value in hints.items()
                if isinstance(value, str if key == "title" else bool)
            }
        return {key: value for key, value in shown.items() if value is not None}

    def _rebuild(self) -> None:
        earlier, rules = self._rules, _current_rules()
        self._rules = rules
        sharers = defaultdict[str, dict[str, ServerTool]](dict)  # by tool and server, in the file's order
        for server, definitions in self.lists().items():
            for definition in definitions:
                sharers[definition["name"]][server] = self._tools[server][definition["name"]]
        for name, by_server in sharers.items():
            _follow_versions(name, by_server, rules)
        canaries = {server for server, its in self._tools.items() if any(t.is_canary for t in its.values())}
        for name, by_server in sharers.items():
            # As SkillOps would decide, for the tools that it has not been asked about.
            for server in sorted(by_server, key=canaries.__contains__):
                if not (tool := by_server[server]).skill:
                    is_taken = any(each.skill == name and not each.is_canary for each in by_server.values())
                    qualified = qualified_name(server, name)
                    tool.skill = qualified if is_taken or qualified in rules.definitions else name
                    tool.is_canary = server in canaries and tool.skill == name
        self.routes = self._find_routes(sharers, rules)
        homes = {route.home for route in self.routes.values()}
        self.canary_servers = {server for server, listed in self.lists().items() if listed} - homes
        self._held = {
            (server, name, version)
            for name, by_server in sharers.items()
            for server, tool in by_server.items()
            for version in _review(tool, rules)
        }
        has_new_rules = earlier is None or (earlier, earlier.definitions) != (rules, rules.definitions)
        if self._save() or has_new_rules:
            self.revision += 1

    def _find_routes(self, sharers: dict[str, dict[str, ServerTool]], rules: RuleSet) -> dict[str, Route]:
        unseen = [server for server in self._servers if not self.knows(server)]
        by_tool, order = defaultdict[str, list[Route]](list), self._servers.index
        copies = set()  # (a canary server, the server that it stands in for)
        for name, by_server in sharers.items():
            for skill in dict.fromkeys(tool.skill for tool in by_server.values()):
                servers = [server for server, tool in by_server.items() if tool.skill == skill]
                # Unreleased code must not get everyone's calls because the stable server has not answered.
                fallback = "" if unseen else servers[0]
                home = next((server for server in servers if not by_server[server].is_canary), fallback)
                by_tool[name].append(Route(name, skill, home))
                copies |= {(server, home) for server in servers if server != home}
        routes = {}
        for name, its_routes in by_tool.items():
            # A canary is usually a copy of a whole server, whose other tools nobody should see twice.
            kept = [
                route
                for route in its_routes
                if route.skill == name
                or route.skill in rules.definitions
                or not any((route.home, other.home) in copies for other in its_routes)
            ]
            for route in kept:
                server = route.home or unseen[0]
                # An earlier server that has not answered yet may be the one with the plain name.
                may_be_shared = len(kept) > 1 or any(order(other) < order(server) for other in unseen)
                is_plain = route.skill == name or not may_be_shared
                listed_as = name if is_plain else qualified_name(server, name)
                if not is_plain and listed_as in by_tool:  # an upstream has a tool of that very name
                    listed_as = qualified_name(server, listed_as)
                routes[listed_as] = route
        return routes

    def _save(self) -> bool:
        """Keep the tools on disk. Return whether they have changed."""
        state = json.dumps(self._tools, default=vars).encode()
        if state == self._saved:
            return False
        self._saved = state
        try:
            files.write_atomically(self._state_file, state)
        except OSError as error:
            folder = self._state_file.parent
            self._save_problem.set(f"the gateway's state cannot be kept in {folder}: {error.strerror}")
        return True


def _current_rules() -> RuleSet:
    rules = client.get().rules()
    assert rules is not None  # the gateway does not start without a server
    return rules


def _follow_versions(name: str, by_server: dict[str, ServerTool], rules: RuleSet) -> None:
    """Give a tool the skill whose live version names its server."""
    qualified = (qualified_name(server, name) for server in by_server)
    skills = dict.fromkeys([name, *qualified, *(tool.skill for tool in by_server.values())])
    named = {
        version.upstream: skill
        for skill in reversed(skills)
        if skill in rules.definitions
        for version in rules.definitions[skill].versions.values()
    }
    for server, tool in by_server.items():
        is_released_itself = tool.is_reported and tool.skill in rules
        if server in named and tool.skill != named[server] and not is_released_itself:
            tool.skill, tool.is_canary = named[server], True


def _review(tool: ServerTool, rules: RuleSet) -> list[str]:
    """Note the tool's definition. Return the versions whose users must wait for a change to be released."""
    if (known := rules.definitions.get(tool.skill)) is None:
        return []
    inputs = _digest("input", tool.definition["inputSchema"])
    outputs = _digest("output", tool.definition.get("outputSchema"))
    rule = rules.get(tool.skill)
    stable = known.versions.get((rule and rule.stable) or known.default_version, Definition())
    if not tool.accepted_schemas or inputs == _digest("input", stable.parameters):
        _add(tool.accepted_schemas, inputs)
    _add(tool.past_schemas, inputs)
    _add(tool.past_schemas, outputs)
    own = {key: tool.definition.get(key) for key in ("description", "annotations")}
    tool.first_seen = {label: tool.first_seen.get(label, own) for label in known.versions}

    def has_changed(version: Definition) -> bool:
        released = _digest("output", version.result_schema)
        if version.result_schema and released != outputs and released in tool.past_schemas:
            return True
        if (released := _digest("input", version.parameters)) == inputs:
            return False
        if released in tool.past_schemas or inputs not in tool.accepted_schemas:
            return True
        # A version may differ from its upstream on purpose, but not by lacking a param that is required.
        required = canonical_schema(tool.definition["inputSchema"]).get("required", ())
        offered = canonical_schema(version.parameters or {}).get("properties", {})
        return bool(version.parameters) and any(name not in offered for name in required)

    versions = {"": Definition(), **known.versions}
    return [label for label, version in versions.items() if known.high_risk and has_changed(version)]


def _digest(part: str, schema: Json | None) -> str:
    return files.hashed_name(part, json.dumps(schema and canonical_schema(schema), sort_keys=True))


def _add(digests: list[str], digest: str) -> None:
    if digest not in digests:
        digests.append(digest)
