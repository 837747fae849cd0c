"""Which skill a server's tool is. The first server with a tool keeps its name, and others get SERVER__TOOL.

A coding agent's built-in tool has the name only while no server does.
Each answer is stored, so it never depends on what else is in a batch, and reprocessing gives it again.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.core.errors import NotFound
from skillops.telemetry import reprocessing
from skillops.telemetry.models import ServerTool, TelemetryAudit
from skillops.telemetry.spans import BUILT_IN_SERVER

MAX_ROWS = 10_000  # for a project, since a sender could name a new server in every call
MAX_NAME_LENGTH = 64  # OpenAI's limit for the name of a tool
REGISTRY = "(registry)"  # the `environment` of a tool that was pushed


def qualified_name(server: str, tool: str) -> str:
    """Return SERVER__TOOL, which the registry and model providers accept wherever they accept TOOL."""
    prefix = re.sub(r"[^A-Za-z0-9_-]", "_", server)
    if server.isascii() and len(prefix) + 2 + len(tool) <= MAX_NAME_LENGTH:
        return f"{prefix}__{tool}"
    digest = hashlib.sha256(f"{server}\0{tool}".encode()).hexdigest()[:6]
    return f"{prefix[:16].strip('_')}_{digest}__{tool}"[:MAX_NAME_LENGTH]


class ServerTools:
    """The stored names of some tools. Hold the project's lock from loading them until `save`."""

    def __init__(self, project_id: int, tools: Collection[str] | None = None) -> None:
        self._project_id = project_id
        self._unsaved: list[ServerTool] = []
        # By tool and server: the skill in each environment, the earliest first.
        self._skills = defaultdict[str, dict[str, dict[str, str]]](dict)
        self._taken: set[tuple[str, str]] = set()  # (tool, environment) where a server has the plain name
        rows = ServerTool.objects.filter(project_id=project_id)
        if tools is not None and len(tools) < 500:  # SQLite limits a query's parameters
            rows = rows.filter(tool__in=tools)
        for row in rows.values_list("tool", "server", "environment", "skill"):
            self._remember(*row)

    def _remember(self, tool: str, server: str, environment: str, skill: str) -> None:
        self._skills[tool].setdefault(server, {})[environment] = skill
        if skill == tool and server != BUILT_IN_SERVER:
            self._taken.add((tool, environment))

    def servers(self, tool: str) -> dict[str, dict[str, str]]:
        """The servers that have the tool, each with its `skills`."""
        return self._skills.get(tool, {})

    def skills(self, tool: str, server: str) -> dict[str, str]:
        """The tool's skill in each environment that it was seen in."""
        return self.servers(tool).get(server, {})

    def is_taken(self, tool: str, environment: str) -> bool:
        return (tool, environment) in self._taken

    def choose(
        self, tool: str, server: str, environment: str, *, is_same_skill: bool = False, default: str = ""
    ) -> str:
        """The skill for a tool. `is_same_skill` lets a new server share the plain name with another.

        A new server gets `default`, if one is given, in place of the plain name.
        """
        known = self.skills(tool, server)
        if environment in known:
            return known[environment]
        # Environments are kept apart because staging's servers often have names of their own.
        skill = next(iter(known.values()), default or tool)
        is_free = is_same_skill or not self.is_taken(tool, environment)
        if server == BUILT_IN_SERVER:
            is_free = not any(
                tool in known.values() for name, known in self.servers(tool).items() if name != server
            )
        return skill if skill != tool or is_free else qualified_name(server, tool)

    def claim(
        self, tool: str, server: str, environment: str, *, is_same_skill: bool = False, default: str = ""
    ) -> str:
        """Like `choose`, but the answer holds from now on."""
        skill = self.choose(tool, server, environment, is_same_skill=is_same_skill, default=default)
        if environment not in self.skills(tool, server):
            self._remember(tool, server, environment, skill)
            fields = {"tool": tool, "server": server, "environment": environment, "skill": skill}
            self._unsaved.append(ServerTool(project_id=self._project_id, **fields))
        return skill

    def save(self) -> bool:
        """Store the claims. Return whether there was room for all."""
        unsaved, self._unsaved = self._unsaved, []
        saved = ServerTool.objects.bulk_create(unsaved[: room_left(self._project_id)])
        self._move_built_ins(
            {row.tool for row in saved if row.skill == row.tool and row.server != BUILT_IN_SERVER}
        )
        return len(saved) == len(unsaved)

    def _move_built_ins(self, claimed_tools: set[str]) -> None:
        """Take these names from built-in tools, in past calls too, so that arrival order does not matter."""
        rows = ServerTool.objects.filter(project_id=self._project_id, server=BUILT_IN_SERVER)
        moved = [tool for tool in claimed_tools if tool in self.skills(tool, BUILT_IN_SERVER).values()]
        for tool in moved:
            rows.filter(tool=tool, skill=tool).update(skill=qualified_name(BUILT_IN_SERVER, tool))
        if moved:
            reprocessing.request(project=Project.objects.get(pk=self._project_id), by=audit.SERVER)


def room_left(project_id: int) -> int:
    return max(0, MAX_ROWS - ServerTool.objects.filter(project_id=project_id).count())


@transaction.atomic
def rename(*, project: Project, old: str, new: str, by: audit.By) -> None:
    """Count the tools of the server `new` as the skills that they were on `old`, in past calls too."""
    projects.lock(project)
    if not (rows := list(project.server_tools.filter(server=old))):
        raise NotFound(_("No server named %s has been seen.") % old[:200])
    for row in rows:
        project.server_tools.filter(server=new, tool=row.tool).update(skill=row.skill)
        key = {"server": new, "tool": row.tool, "environment": row.environment}
        project.server_tools.get_or_create(**key, defaults={"skill": row.skill})
    audit.record(project, by, TelemetryAudit.SERVER_RENAMED, f"server:{new}", {"old": old})
    reprocessing.request(project=project, by=by)


@transaction.atomic
def assign(*, project: Project, server: str, tool: str, skill: str, by: audit.By) -> None:
    """Count one tool of a server as `skill`, in past calls too."""
    projects.lock(project)
    if not project.server_tools.filter(server=server, tool=tool).update(skill=skill):
        words = {"server": server[:200], "tool": tool[:200]}
        raise NotFound(_("The server %(server)s has not been seen with a tool %(tool)s.") % words)
    audit.record(
        project, by, TelemetryAudit.TOOL_ASSIGNED, f"server:{server}", {"tool": tool, "skill": skill}
    )
    reprocessing.request(project=project, by=by)
