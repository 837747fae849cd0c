"""Records a gateway's report of its upstreams' tools, and tells it which skill each tool is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
from django.db import transaction
from django.utils.functional import lazy
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import addresses, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.alerts import outbox
from skillops.alerts.models import Topic
from skillops.core import environment_names
from skillops.core.errors import InvalidRequest
from skillops.definitions import names
from skillops.definitions.manifest import Behaviour
from skillops.gateways import reported_tools, tool_parts
from skillops.gateways.models import ReportedTool
from skillops.publishing import upstream_changes
from skillops.publishing.named_upstreams import NamedUpstreams, is_governed
from skillops.publishing.upstream_changes import UpstreamTool
from skillops.registry import observed, skills
from skillops.registry.models import Version
from skillops.registry.tool_definition import ToolDefinition
from skillops.telemetry.servers import ServerTools, qualified_name

MAX_SERVERS, MAX_TOOLS = 100, 2000  # in one report
MAX_ENVIRONMENTS = 50  # that report to one project; each has a cached copy of the definitions
MAX_NOTIFIED = 10  # skills named in one message
RECORD_EVERY = timedelta(hours=1)  # how often an unchanged tool's `reported_at` is written


@dataclass
class Answer:
    skills: dict[str, dict[str, str]]  # by server and tool
    canaries: dict[str, list[str]] = field(default_factory=dict)  # run only the versions that name them
    accepted_schemas: dict[str, dict[str, Any]] = field(default_factory=dict)  # of tools that have changed
    problems: list[str] = field(default_factory=list)


class _Tool(NamedTuple):
    title: str
    behaviour: Behaviour  # not masked, since models are shown it as it was released
    fingerprint: str


Tools = Mapping[tuple[str, str], _Tool]  # by server and tool, in the order of the gateway's file


def record(
    *,
    actor: Actor,
    environment: str,
    servers: Mapping[str, Sequence[dict[str, Any]]],
    down: Sequence[str] = (),
) -> Answer:
    """Store the servers' tool lists, and register what changed. `environment` is that of the calls."""
    actor.require(Right.SEND)
    project, canonical = actor.project, environment_names.validate(actor.environment_for(environment))
    environment = environment.strip() or actor.environment
    answer = Answer({server: {} for server in servers})
    tools = _read(servers, answer)
    unread = len(answer.problems)
    with transaction.atomic():
        projects.lock(project)
        others = project.reported_tools.exclude(environment=canonical).values("environment")
        if others.order_by().distinct().count() >= MAX_ENVIRONMENTS:
            message = _("Gateways may report from at most %d environments.") % MAX_ENVIRONMENTS
            raise InvalidRequest(message, field="environment")
        named = NamedUpstreams(project, canonical)
        fingerprints = {key: tool.fingerprint for key, tool in tools.items()}
        for server, name in named.take_over(environment, fingerprints, down):
            stored = ServerTools(project.pk, [name])
            _follow(project, stored, (server, name, environment), name, Answer({}))
            stored.save()
        _name(project, environment, tools, named, answer)
        if named.hand_over(environment, tools):
            answer.problems = answer.problems[:unread]
            _name(project, environment, tools, named, answer)
        _store(project, environment, tools, answer)
        reported = upstream_changes.upstream_tools(project, environment=canonical)
        reported = [tool for tool in reported if (tool.row.server, tool.row.server_tool.tool) in tools]
        if changed := [tool for tool in reported if tool.check(actor) and tool.is_news]:
            _notify(project, changed)
    schemas = {
        (server, each["name"]): each.get("inputSchema") for server in servers for each in servers[server]
    }
    for tool in reported:
        row, name = tool.row, tool.row.server_tool.tool
        if not tool.is_default:
            answer.canaries.setdefault(row.server, []).append(name)
        if len(row.history) > 1 or not row.version:
            # An accepted schema goes back as it was sent, since one that cannot be read is not stored.
            schema = (
                msgspec.json.decode(row.accepted_schema) if tool.has_new_schema else schemas[row.server, name]
            )
            answer.accepted_schemas.setdefault(row.server, {})[name] = schema
    if hidden := sorted({tool.skill.name for tool in reported if tool.is_unreleased}):
        message = _("Nobody gets these tools until you roll out a version or record the baseline: %s")
        answer.problems.append(
            message % ", ".join(hidden[:MAX_NOTIFIED] + ["…"] * bool(hidden[MAX_NOTIFIED:]))
        )
    return answer


def _read(servers: Mapping[str, Sequence[dict[str, Any]]], answer: Answer) -> Tools:
    if len(servers) > MAX_SERVERS or sum(map(len, servers.values())) > MAX_TOOLS:
        message = _("A report may have at most %(servers)d servers and %(tools)d tools.")
        raise InvalidRequest(message % {"servers": MAX_SERVERS, "tools": MAX_TOOLS}, field="servers")
    tools = {}
    for server, entries in servers.items():
        if not (server.isprintable() and 0 < len(server) <= names.MAX_LENGTH):
            message = _("A server's name is 1 to %d printable characters.") % names.MAX_LENGTH
            raise InvalidRequest(message, field="servers")
        for entry in entries:
            if not isinstance(name := entry.get("name"), str):
                raise InvalidRequest(_("A tool of %s has no name.") % server, field="servers")
            answer.skills[server][name] = name
            if names.is_valid(name):
                manifest, problem = tool_parts.read(entry)
                title, behaviour = manifest.details.display_name or "", manifest.behaviour
                tools[server, name] = _Tool(title[:200], behaviour, tool_parts.fingerprint(behaviour))
            else:
                problem = _("No skill can have this name.")
            if problem:
                answer.problems.append(f"{server}: {name[: names.MAX_LENGTH]!r}: {problem}")
    return tools


def _name(project: Project, environment: str, tools: Tools, named: NamedUpstreams, answer: Answer) -> None:
    """Give each tool its skill, by the rules of `telemetry.servers` and the upstreams that versions name."""
    servers_by_tool = defaultdict(list)
    for server, tool in tools:
        servers_by_tool[tool].append(server)
    stored = ServerTools(project.pk, servers_by_tool)
    registered = set(project.skills.values_list("name", flat=True))
    for tool, servers in servers_by_tool.items():
        its_skills = {skill for known in stored.servers(tool).values() for skill in known.values()} | {tool}
        followers = {
            server: skill for skill in sorted(its_skills) for server in named.by_skill.get(skill, ())
        }
        canaries = {
            each for each in followers if not named.is_home(tool, each, is_first_in_file=each == servers[0])
        }
        # A server that is known to have the plain name keeps it, wherever it stands in the file.
        ranks = {
            each: (each in canaries, tool not in stored.skills(tool, each).values(), each not in followers)
            for each in servers
        }
        for server in sorted(servers, key=lambda each: (ranks[each], named.tried_since.get(each, 0))):
            known = stored.skills(tool, server).get(environment)
            if server in followers and (known or "") != followers[server]:
                skill = _follow(project, stored, (server, tool, environment), followers[server], answer)
            elif (skill := known or "") == "":
                holders = {s for s, known in stored.servers(tool).items() if known.get(environment) == tool}
                earlier = servers[: servers.index(server)]
                holders -= canaries - set(earlier)
                is_same = holders.isdisjoint(servers) and _is_renamed(
                    project, tool, holders, tools[server, tool]
                )
                default = name if (name := qualified_name(server, tool)) in registered else tool
                skill = stored.claim(tool, server, environment, is_same_skill=is_same, default=default)
            answer.skills[server][tool] = skill
    if not stored.save():
        answer.problems.append(_("The project has too many servers' tools, so some were not stored."))


def _follow(
    project: Project, stored: ServerTools, key: tuple[str, str, str], skill: str, answer: Answer
) -> str:
    """Count a server's tool as the skill whose version names that server, unless rollouts govern it."""
    server, tool, environment = key
    own = stored.claim(tool, server, environment, is_same_skill=True, default=skill)
    if own == skill:
        return skill
    if is_governed(project, own):
        message = _("A version of %(skill)s names %(server)s, whose tool is the released skill %(own)s.")
        answer.problems.append(message % {"skill": skill, "server": server, "own": own})
        return own
    stored.save()
    rows = project.server_tools.filter(server=server, tool=tool, environment=environment)
    project.reported_tools.filter(server_tool__in=rows).delete()  # its history is the other skill's
    rows.update(skill=skill)
    return skill


def _is_renamed(project: Project, tool: str, holders: set[str], reported: _Tool) -> bool:
    """Whether the servers that have the plain name may be this one, under the name that traffic gave it."""
    if not holders:
        return True
    if project.reported_tools.filter(server_tool__tool=tool, server_tool__server__in=holders).exists():
        return False
    versions = Version.objects.filter(skill__project=project, skill__name=tool)
    known = [ToolDefinition.of(version.behaviour) for version in versions]
    known += [each.content for each in observed.history(project.pk, tool)]
    known = [each for each in known if each.known_parts]
    return not known or any(map(ToolDefinition.of(reported.behaviour).matches, known))


def _store(project: Project, environment: str, tools: Tools, answer: Answer) -> None:
    now, server_tools = clock.now(), project.server_tools.filter(environment=environment)
    server_tools = server_tools.filter(server__in=answer.skills)
    rows = {
        row.server_tool_id: row
        for row in reported_tools.of_project(project.pk).filter(server_tool__in=server_tools)
    }
    has_changed = False
    for server_tool in server_tools:
        row = rows.get(server_tool.pk)
        if (tool := tools.get((server_tool.server, server_tool.tool))) is None:
            # A registered tool's row stays, or an upstream could escape review by dropping it for a moment.
            if row and row.is_listed:
                row.is_listed, has_changed = False, True
                row.save() if row.history else row.delete()
            continue
        if row is None:
            row = ReportedTool(project=project, server_tool=server_tool, is_listed=False)
            row.environment = environment_names.canonical(environment)
        definition = msgspec.json.encode(tool.behaviour).decode()
        is_same = row.is_listed and (row.title, row.definition) == (tool.title, definition)
        if not is_same or now - row.reported_at >= RECORD_EVERY:
            if row.fingerprint != tool.fingerprint:
                row.previous_fingerprint, row.fingerprint = row.fingerprint, tool.fingerprint
            row.title, row.definition, row.is_listed, row.reported_at = tool.title, definition, True, now
            row.save()
        has_changed |= not is_same
    if has_changed:
        skills.bump_revision(project)


def _notify(project: Project, changed: list[UpstreamTool]) -> None:
    page = ("definition", changed[0].skill.name) if len(changed) == 1 else ("registry",)
    outbox.notify(
        project,
        lazy(_title, str)(changed),
        lazy(_body, str)(changed),
        addresses.page_url(project, *page) + "#upstream-changes",
        topic=Topic.ALERTS,
        tone="failure" if any(tool.is_held for tool in changed) else "warning",
    )


def _title(changed: list[UpstreamTool]) -> str:
    return _("An upstream changed the definition of %s") % ", ".join(
        [tool.skill.title for tool in changed[:3]] + ["…"] * (len(changed) > 3)
    )


def _body(changed: list[UpstreamTool]) -> str:
    """The message quotes no definition, since an upstream's text may be hostile."""
    lines = []
    for tool in sorted(changed, key=lambda tool: not tool.is_held)[:MAX_NOTIFIED]:
        if tool.is_held:
            text = _("%(skill)s on %(server)s is held until you review and release version %(version)s.")
        else:
            text = _("%(skill)s on %(server)s has a version to review: %(version)s.")
        lines.append(
            text % {"skill": tool.skill.title, "server": tool.row.server, "version": tool.row.version}
        )
    return "\n".join(lines)
