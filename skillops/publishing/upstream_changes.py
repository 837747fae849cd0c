"""Compares upstreams' tools with the registry, and registers a changed definition as a version to review."""

from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from skillops.accounts.models import Project, Role
from skillops.accounts.roles import Actor
from skillops.definitions import diff, risk
from skillops.definitions.manifest import Behaviour, Manifest
from skillops.definitions.tool_schemas import canonical_schema
from skillops.gateways import reported_tools, tool_parts
from skillops.gateways.models import UPSTREAM_CHANGE, ReportedTool
from skillops.masking import policies
from skillops.masking.masker import Masker
from skillops.publishing import registration
from skillops.registry import environments, exposure, skills
from skillops.registry.models import Skill, Version

# Reports register this many versions of a skill, and then none until a member registers or releases one.
MAX_UNREVIEWED = 5
MAX_HISTORY = 50  # of the definitions that one tool is remembered with


@dataclass
class UpstreamTool:
    """A reported tool of a registered skill. The skill has the release of the report's environment."""

    row: ReportedTool
    skill: Skill
    all_versions: list[Version]
    is_default: bool  # it runs the versions that name no upstream
    masker: Masker | None

    @cached_property
    def versions(self) -> dict[str, Version]:
        """The versions that this upstream runs, oldest first."""
        names = (self.row.server, "") if self.is_default else (self.row.server,)
        return {each.label: each for each in self.all_versions if each.behaviour.upstream in names}

    @cached_property
    def served(self) -> list[Version]:
        """The versions that users get from this upstream, the most widely released first."""
        release = self.skill.release
        labels = (self.row.default_version if release.uses_default else release.stable, release.candidate)
        return [self.versions[label] for label in labels if label in self.versions]

    @cached_property
    def base(self) -> Version:
        """The version that the upstream's definition changes."""
        latest_first = list(self.versions.values())[::-1] or self.all_versions[::-1]
        return (self.served or sorted(latest_first, key=lambda each: each.source == UPSTREAM_CHANGE))[0]

    @property
    def version(self) -> Version | None:
        """The version to release in order to accept the upstream's definition, if one is registered."""
        version = self.versions.get(self.row.version)
        return None if version is None or (self.is_held and self._is_outdated(version)) else version

    @cached_property
    def has_new_schema(self) -> bool:
        """Whether the params differ from those that the tool was first reported or last released with."""
        accepted = Behaviour(parameters=msgspec.json.decode(self.row.accepted_schema or "null"))
        is_same = self._parts(accepted).get("parameters") == self._reported.get("parameters")
        return bool(self.row.accepted_schema) and not (is_same or self._is_schema_released)

    @cached_property
    def is_held(self) -> bool:
        """Whether gateways refuse the tool to some users. They decide that themselves, by the same rule."""
        if not exposure.is_high_risk(self.skill.release, {v.label: v.risk for v in self.all_versions}):
            return False
        return any(map(self._is_outdated, self.served)) or (self._shows_own and self.has_new_schema)

    @property
    def needs_review(self) -> bool:
        if not (self.served or self._shows_own):
            return False
        if self.is_held:
            return True
        if (version := self.version) is None:
            return bool(self.row.history)  # otherwise the gateway's next report will compare it
        return version.source == UPSTREAM_CHANGE and version.pk > self.base.pk and self.is_news

    @property
    def is_news(self) -> bool:
        """A first definition changes nothing of a version that leaves the params to its upstream."""
        return len(self.row.history) > 1 or bool(self.base.behaviour.parameters)

    @property
    def is_unreleased(self) -> bool:
        """Whether gateways hide the tool only because it was registered before they first served it."""
        release = self.skill.release
        return not (release.stable or release.candidate or release.uses_default or release.switched_off)

    @property
    def diff(self) -> diff.Diff:
        return diff.compare(self.base.behaviour, self.version.behaviour if self.version else self.proposal)

    @cached_property
    def proposal(self) -> Behaviour:
        """The base version with the upstream's definition. What a tool list does not say stays."""
        row, old, new = self.row, self.base.behaviour, self.row.behaviour
        fields = (new.parameters or {}).get("properties", {})
        # A declared risk above the skill's rating would overrule the member who rated it.
        keeps_risk = risk.rank(old.risk) <= risk.rank(self.skill.release.risk)
        return msgspec.structs.replace(
            old,
            description=old.description if self._keeps_description else new.description,
            parameters=new.parameters,
            result_schema=new.result_schema,
            hints=new.hints,
            idempotency=new.idempotency if old.hints and old.hints != new.hints else old.idempotency,
            aliases={name: spellings for name, spellings in old.aliases.items() if name in fields},
            risk=old.risk if keeps_risk else risk.Risk.UNRATED.value,
            upstream=row.server if old.upstream == row.server or not self.is_default else "",
        )

    @property
    def _keeps_description(self) -> bool:
        """Whether the base has a description that was written here, and the upstream's own is no news."""
        row, old = self.row, self.base.behaviour
        now, before = (
            tool_parts.digest_in(each, "description") for each in (row.fingerprint, row.previous_fingerprint)
        )
        return now == before and bool(old.description) and not self._once_had(old, "description")

    @property
    def _shows_own(self) -> bool:
        """Whether some users get no version, and so the upstream's own definition."""
        return self.is_default and self.skill.release.uses_default and not self.row.default_version

    @cached_property
    def _reported(self) -> dict[str, bytes]:
        return self._parts(self.row.behaviour)

    @property
    def _is_schema_released(self) -> bool:
        if not self.served or (self.is_default and self.base.label == self.skill.release.candidate):
            return False
        return self._parts(self.base.behaviour).get("parameters") == self._reported.get("parameters")

    def _parts(self, behaviour: Behaviour) -> dict[str, bytes]:
        """Masked, so that a version which was adopted from traffic can match."""
        return tool_parts.comparable(tool_parts.masked(behaviour, self.masker))

    def _once_had(self, behaviour: Behaviour, part: str) -> bool:
        """Whether this part came from the upstream. One with a mask came from its traffic."""
        had = {tool_parts.digest_in(fingerprint, part) for fingerprint, _label in self.row.history}
        digest = tool_parts.digest_in(tool_parts.fingerprint(behaviour), part)
        return digest in had or tool_parts.has_mask(getattr(behaviour, part))

    def _is_outdated(self, version: Version) -> bool:
        """Whether the upstream's schemas have left the version behind. One may also differ on purpose."""
        old, new = version.behaviour, self.row.behaviour
        differing = {part for part, value in self._parts(old).items() if value != self._reported.get(part)}
        if any(self._once_had(old, part) for part in differing & {"parameters", "result_schema"}):
            return True
        if "parameters" not in differing:
            return self.has_new_schema and not old.parameters and bool(new.parameters)
        required = canonical_schema(new.parameters or {}).get("required", ())
        offered = canonical_schema(old.parameters or {}).get("properties", {})
        return self.has_new_schema or any(name not in offered for name in required)

    def _registered_as(self) -> Version | None:
        """The version that already has the upstream's definition. Served versions are preferred."""
        reported, proposed = self._reported, self._parts(self.proposal)
        known = [(each, self._parts(each.behaviour)) for each in (*self.served, *self.versions.values())]
        matches = [each for each, parts in known if parts in (reported, proposed)]
        if not self.row.history:
            # A pushed version may leave parts out. Once the upstream changes those, they are news.
            matches += [each for each, parts in known if parts and parts.items() <= reported.items()]
            if self.base.label == self.skill.release.stable and not self.is_news:
                matches.append(self.base)
        if matches:
            return matches[0]
        # A member who names a new upstream expects it to differ.
        has_changed = any(fingerprint != self.row.fingerprint for fingerprint, _label in self.row.history)
        return None if self.is_default or has_changed else self.base

    def check(self, actor: Actor) -> bool:
        """Find or register the version for the upstream's definition. Return whether it is new."""
        row, schema = self.row, msgspec.json.encode(self.row.behaviour.parameters).decode()
        if row.accepted_schema != schema and not self.has_new_schema:
            row.accepted_schema = schema
            row.save(update_fields=["accepted_schema"])
        if row.version in self.versions:
            return False
        count = len(self.all_versions)
        if version := self._registered_as():
            self._remember(version)
        elif self._unreviewed_count() < MAX_UNREVIEWED:
            self.register(replace(actor, role=Role.EDITOR))
        elif not self.row.history:
            self._remember(None)
        return len(self.all_versions) > count

    def register(self, actor: Actor) -> None:
        """Register the upstream's definition. That releases nothing, and spends nothing on an eval."""
        digest = self.proposal.digest
        version = next((each for each in self.all_versions if each.digest == digest), None)
        if version is None:
            manifest = Manifest(self.skill.name, self.proposal, source=UPSTREAM_CHANGE)
            version = registration.register(
                actor=actor, manifest=manifest, evaluate=False, may_complete=False, already_running=True
            ).version
            self.all_versions.append(version)
        self._remember(version)

    def _unreviewed_count(self) -> int:
        released = skills.ever_released(self.skill)
        reviewed = [v.pk for v in self.all_versions if v.source != UPSTREAM_CHANGE or v.label in released]
        latest = max(reviewed, default=0)
        return sum(each.pk > latest for each in self.all_versions)

    def _remember(self, version: Version | None) -> None:
        row = self.row
        # Only a member's version becomes the default, or a report could choose what every user is shown.
        if version and self.is_default and not row.history and version.source != UPSTREAM_CHANGE:
            row.default_version = version.label
        earlier = [entry for entry in row.history if entry[0] != row.fingerprint]
        entry = [row.fingerprint, version.label if version else ""]
        row.history = [*earlier[:1], *earlier[1:][2 - MAX_HISTORY :], entry]
        row.save(update_fields=["history", "default_version"])
        skills.bump_revision(self.skill.project)


def upstream_tools(project: Project, *, skill: str = "", environment: str = "") -> list[UpstreamTool]:
    """The current tools of the registered skills, or of one, in every environment or in one."""
    rows = reported_tools.current(project.pk).filter(server_tool__skill__in=project.skills.values("name"))
    rows = rows.filter(server_tool__skill=skill) if skill else rows
    if not (current := list(rows.filter(environment=environment) if environment else rows)):
        return []
    registered = project.skills.filter(name__in=rows.values("server_tool__skill"))
    versions = {each: list(each.versions.all()) for each in registered.prefetch_related("versions")}
    masker, tools = policies.current_masker(project.pk), []
    for name in sorted({row.environment for row in current}):
        by_skill = reported_tools.by_skill(row for row in current if row.environment == name)
        for each in environments.bind(versions, name):
            if its_rows := by_skill.get(each.name):
                named = [version.behaviour.upstream for version in versions[each]]
                default = reported_tools.default_upstream(its_rows, named)
                unnamed = {version.label for version in versions[each] if not version.behaviour.upstream}
                for row in its_rows:
                    ran_unnamed = any(label in unnamed for _fingerprint, label in row.history)
                    # A named upstream that is alone may be a canary whose stable server has yet to answer.
                    is_first = row is default and bool(row.default_version or its_rows[1:] or ran_unnamed)
                    is_default = is_first or row.server not in named
                    tools.append(UpstreamTool(row, each, versions[each], is_default, masker))
    return tools


def awaiting_review(project: Project, skill: str = "") -> list[UpstreamTool]:
    """The upstreams' changes that no release has accepted, those that hold a tool first."""
    waiting = (tool for tool in upstream_tools(project, skill=skill) if tool.needs_review)
    return sorted(waiting, key=lambda tool: (not tool.is_held, tool.skill.name))
