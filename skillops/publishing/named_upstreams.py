"""Tells a canary server from the stable one by the versions that name them, in whatever order they come."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from django.db.models import F

from skillops.accounts.models import Project
from skillops.gateways import reported_tools
from skillops.registry import environments
from skillops.registry.models import Skill, Version
from skillops.registry.release import Action
from skillops.rollouts.models import Event
from skillops.telemetry.models import ServerTool
from skillops.telemetry.servers import qualified_name


class NamedUpstreams:
    """The upstreams that a project's versions name, with the releases of one environment."""

    def __init__(self, project: Project, environment: str) -> None:
        self._project = project
        self.by_skill: dict[str, list[str]] = {}  # in the order in which they were first named
        self._first_versions: dict[str, tuple[str, bool]] = {}  # by skill: its server, and if it was stable
        self.tried_since: dict[str, int] = {}  # by server, the id of the first version that moved to it
        self._trials: list[tuple[str, str, str]] = []  # (skill, the candidate's server, the stable one's)
        naming = Version.objects.filter(skill__project=project, definition__contains='"upstream":')
        named = project.skills.filter(pk__in=naming.values("skill")).prefetch_related("versions")
        versions = {skill: list(skill.versions.all()) for skill in named}
        for skill in environments.bind(versions, environment):
            self._add(skill, versions[skill])

    def _add(self, skill: Skill, versions: list[Version]) -> None:
        servers, release = {each.label: each.behaviour.upstream for each in versions}, skill.release
        self.by_skill[skill.name] = list(dict.fromkeys(filter(None, servers.values())))
        first = servers[versions[0].label]
        if versions[0].label != release.candidate:
            self._first_versions[skill.name] = first, versions[0].label in (release.stable, *release.earlier)
        for version in versions:
            if (server := servers[version.label]) not in ("", first):
                self.tried_since[server] = min(version.pk, self.tried_since.get(server, version.pk))
        if servers.get(release.candidate, "") not in ("", stable := servers.get(release.stable, "")):
            self._trials.append((skill.name, servers[release.candidate], stable))

    def is_home(self, skill: str, server: str, *, is_first_in_file: bool) -> bool:
        """Whether the server was named only to say where the skill has always run."""
        named, was_stable = self._first_versions.get(skill, ("", False))
        return server == named and (was_stable or is_first_in_file)

    def hand_over(self, environment: str, reported: Collection[tuple[str, str]]) -> bool:
        """Move the names that a candidate's server got by standing first in the file to the stable server.

        `reported` has (server, tool) pairs. Returns whether any name moved. Only a rollout moves them,
        since registering a version must not change what anybody gets.
        """
        tools, has_moved = defaultdict[str, set[str]](set), False
        for server, tool in reported:
            tools[server].add(tool)
        for canary, stable in dict.fromkeys(self._copies(tools)):
            rows = self._project.server_tools.filter(environment=environment, server__in=(canary, stable))
            by_key = {(row.server, row.tool): row for row in rows}
            for tool in tools[canary] & tools[stable]:
                plain, long = by_key.get((canary, tool)), by_key.get((stable, tool))
                if not (plain and long and (plain.skill, long.skill) == (tool, qualified_name(stable, tool))):
                    continue
                if not is_governed(self._project, long.skill):
                    # The row stays with its skill, so the stable server's definition is reviewed against it.
                    long.delete()
                    plain.server, has_moved = stable, True
                    plain.save(update_fields=["server"])
                    self._forget_versions_of(canary, plain)
        return has_moved

    def take_over(
        self, environment: str, fingerprints: Mapping[tuple[str, str], str], down: Collection[str]
    ) -> list[tuple[str, str]]:
        """Retire the tools of servers that have left the file. Return the (server, tool) that replace them.

        A renamed server, or a canary that is left alone, would otherwise escape those skills' switches.
        """
        rows = reported_tools.current(self._project.pk).filter(
            server_tool__environment=environment, server_tool__skill=F("server_tool__tool")
        )
        up = dict.fromkeys(server for server, _tool in fingerprints)
        plain = defaultdict[str, dict[str, str]](dict)  # fingerprints, by server and tool
        for server, tool, digest in rows.values_list(
            "server_tool__server", "server_tool__tool", "fingerprint"
        ):
            plain[server][tool] = digest
        # A server that is down may be the stable one under a new name.
        heirs = [each for each in up if each not in self.tried_since]
        heirs += [each for each in up if each in self.tried_since and not down]
        found = []
        for gone in sorted(plain.keys() - {*up, *down}):
            for server in heirs:
                old, own = plain[gone], plain.get(server, {})
                shared = [tool for tool in old if (server, tool) in fingerprints]
                is_related = any(tool in own or fingerprints[server, tool] == old[tool] for tool in shared)
                if is_related and 2 * len(shared) > len(old):
                    if new := [(server, tool) for tool in shared if tool not in own]:
                        rows.filter(server_tool__server=gone).update(is_listed=False)
                        found += new
                    break
        return found

    def _forget_versions_of(self, canary: str, server_tool: ServerTool) -> None:
        versions = Version.objects.filter(skill__project=self._project, skill__name=server_tool.skill)
        labels = {version.label for version in versions if version.behaviour.upstream == canary}
        for row in self._project.reported_tools.filter(server_tool=server_tool):
            row.history = [entry for entry in row.history if entry[1] not in labels]
            row.save(update_fields=["history"])

    def _copies(self, tools: dict[str, set[str]]) -> Iterator[tuple[str, str]]:
        """Each candidate's server, with the stable server that it is a copy of."""
        for skill, canary, stable in self._trials:
            if not (own := tools.get(canary)):
                continue
            unnamed = (server for server in tools if server not in self.by_skill[skill])
            for server in [stable] if stable else unnamed:
                # Unrelated servers may share a name such as `search`, but not most of their tools.
                other = tools.get(server, set())
                is_copy = skill in own & other and 2 * len(own & other) > max(len(own), len(other))
                if is_copy and self.tried_since.get(server, 0) < self.tried_since.get(canary, 0):
                    yield canary, server
                    break


def is_governed(project: Project, skill: str) -> bool:
    """Whether the skill has been rolled out or switched off."""
    events = Event.everywhere.filter(skill__project=project, skill__name=skill)
    return events.exclude(action=Action.RATE).exists()
