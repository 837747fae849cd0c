"""Finds drift: differences between the traffic and the registry."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache, partial

from django.db import models
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import Project
from skillops.core import environment_names, times
from skillops.core.errors import Unavailable
from skillops.definitions import names
from skillops.definitions.diff import Diff
from skillops.gateways import reported_tools
from skillops.gateways.models import ReportedTool
from skillops.registry import environments, observed, skills
from skillops.registry.models import Skill
from skillops.registry.observed import ObservedDefinition
from skillops.registry.release import State
from skillops.registry.tool_definition import ToolDefinition
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import lineage, metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

ROLLBACK_GRACE = timedelta(minutes=5)  # runtimes poll, so calls this soon after a rollback are not drift
# A skill called this recently counts as already running. It is long enough for a tool that runs monthly.
RUNNING_WITHIN_US = 35 * times.DAY


class Kind(models.TextChoices):
    OFFLINE_CALLED = "offline_called", _("Called while offline")
    UNAPPROVED_VERSION = "unapproved_version", _("Version never released")
    ROLLED_BACK_VERSION = "rolled_back_version", _("Version called after its rollback")
    CHANGED_DEFINITION = "changed_definition", _("Definition differs from the released one")
    UNREGISTERED = "unregistered", _("Not registered")
    UNDECLARED_DEPENDENCY = "undeclared_dependency", _("Dependency not declared")


@dataclass(frozen=True)
class Drift:
    kind: Kind
    skill: str
    # None for a changed definition, since a call does not record which definition its model was shown.
    calls: int | None
    succeeded: int | None
    version: str = ""  # for an unregistered skill, its most called version
    depends_on: str = ""  # for an undeclared dependency, the skill that was called
    since: datetime | None = None  # only calls from then on count
    adoptable: bool = False  # the skill, or this version of it, is not registered
    reported_by: str = ""  # for an unregistered skill, the upstream on which a gateway has reported it
    may_be_canary: bool = False  # it has no call, and another upstream has the tool's own name
    # For a changed definition: its digest, its last sighting, and how it differs from the released `version`.
    digest: str = ""
    until: datetime | None = None
    diff: Diff | None = None

    @property
    def obstacle(self) -> str:
        """Why the skill or version cannot be adopted. Empty if it can, or if there is nothing to adopt."""
        return why_unregistrable(self.skill, self.version) if self.adoptable else ""


def why_unregistrable(name: str, version: str) -> str:
    """Why this name or version from the traffic cannot be registered. Empty if it can."""
    for text in (name, version) if version else (name,):
        if not names.is_valid(text):
            message = gettext(
                "%(text)r cannot be registered: a name or version has up to %(most)d printable characters, "
                "no slash, and no space at either end."
            )
            return message % {"text": text[: names.MAX_LENGTH + 1], "most": names.MAX_LENGTH}
    return ""


def find(project: Project, scope: Scope) -> list[Drift]:
    """All drift in the scope, in the order of `Kind`, and then the most called first."""
    edges = parallel.start(lineage.nested_edges, scope)  # which skills call which, read in the background
    traffic = versions_seen(scope)
    registered = project.skills.prefetch_related("versions", "events")
    bound = environments.bind(registered, environment_names.canonical(scope.environment or ""))
    skills_by_name = {skill.name: skill for skill in bound}
    with_own_releases = {skill.name for skill in environments.own_releases(skill__project=project)}
    reported, defaults = _reported(scope), reported_tools.default_versions(project.pk)
    drifts: list[Drift] = []
    for name in traffic.keys() | (reported.keys() - skills_by_name.keys()):
        versions, governed = traffic.get(name, {}), scope
        if skill := skills_by_name.get(name):
            if name in with_own_releases and scope.environment is None:
                governed = scope.replace(separate_environments=environments.with_own_release(skill=skill))
                versions = versions_seen(governed.replace(skill=name)).get(name, {})
            if versions:
                drifts += _offline_drift(skill, governed, versions)
                drifts += _version_drift(skill, governed, versions, defaults.get(name, set()))
        else:
            total, version = metrics.combine(versions.values()), most_called(versions) if versions else ""
            drift = Drift(Kind.UNREGISTERED, name, total.calls, total.succeeded, version, adoptable=True)
            if row := reported.get(name):
                is_copy = not total.calls and row.server_tool.tool != name
                drift = replace(drift, reported_by=row.server, may_be_canary=is_copy)
            drifts.append(drift)
    # What a model is shown belongs to no call, so a filter on calls keeps only the skills that it matches.
    filters_calls = bool(scope.filters.keys() - {"skill", "environment"})
    for skill, definition in changed_definitions(scope, skills_by_name.values()):
        if skill.name in traffic or not filters_calls:
            drifts.append(_definition_drift(skill, definition))
    for edge in edges.result():
        caller = skills_by_name.get(edge.source)
        if caller and edge.target != edge.source and edge.target not in declared_dependencies(caller):
            counts = edge.calls, edge.calls - edge.failed
            drifts.append(Drift(Kind.UNDECLARED_DEPENDENCY, edge.source, *counts, depends_on=edge.target))
    return sorted(
        drifts, key=lambda row: (list(Kind).index(row.kind), -(row.calls or 0), row.skill, row.version)
    )


def _reported(scope: Scope) -> dict[str, ReportedTool]:
    """The tools that gateways serve now, by skill. Empty for a filter that only calls can meet."""
    if scope.filters.keys() - {"skill", "environment", "server"}:
        return {}
    return {
        row.skill: row
        for row in reported_tools.current(scope.project_id).defer("definition", "history")
        if scope.skill in (None, row.skill)
        and scope.server in (None, row.server)
        and scope.environment in (None, row.server_tool.environment)
    }


def changed_definitions(
    scope: Scope, registered: Iterable[Skill]
) -> Iterator[tuple[Skill, ObservedDefinition]]:
    """The period's definitions that differ from every released version, each skill's newest first."""
    histories, defaults = observed.histories(scope), reported_tools.default_versions(scope.project_id)
    live_elsewhere = defaultdict[str, set[str]](set)  # in the environments whose sightings are mixed in
    for other in environments.own_releases(skill__project=scope.project_id):
        if scope.environment is None and scope.covers(other.environment):
            live_elsewhere[other.name] |= other.release.live
    for skill in registered:
        if skill.name not in histories or not skill.release.live:
            continue
        content_of = cache(partial(_content_of, skill))
        # Adoption reads the tool's own span, which may not word the definition as models were shown it.
        adopted = {
            row.label: observed.shown_at(histories[skill.name], row.created_at)
            for row in skill.versions.all()
            if row.is_adopted
        }
        for definition in reversed(histories[skill.name]):
            first_us, last_us = times.to_us(definition.first_seen), times.to_us(definition.last_seen)
            if first_us >= scope.end_us or last_us < scope.start_us:
                continue
            # A version that has been replaced since was not drift at the time.
            later = (
                event for event in skill.events.all() if event.at + ROLLBACK_GRACE > definition.last_seen
            )
            releases = [skill.release, *(event.releases[0] for event in later)]
            labels = live_elsewhere[skill.name].union(*(release.live for release in releases))
            if any(release.uses_default for release in releases):
                labels |= defaults.get(skill.name, set()) & {row.label for row in skill.versions.all()}
            if not any(
                adopted.get(label) is definition or content_of(label).agrees_with(definition.content)
                for label in labels
            ):
                yield skill, definition
                if definition.varies:  # one stands for them all
                    break


def _content_of(skill: Skill, label: str) -> ToolDefinition:
    return next(ToolDefinition.of(row.behaviour) for row in skill.versions.all() if row.label == label)


def diff_from_release(skill: Skill, definition: ObservedDefinition) -> tuple[str, Diff]:
    """The released version that is nearest to the definition, and how the definition differs from it."""
    release = skill.release
    labels = filter(None, (release.stable, release.candidate))
    diffs = [(label, definition.content.diff_from(_content_of(skill, label))) for label in labels]
    return min(diffs, key=lambda pair: len(pair[1].fields) + len(pair[1].parameters))


def _definition_drift(skill: Skill, definition: ObservedDefinition) -> Drift:
    label, difference = diff_from_release(skill, definition)
    drift = Drift(Kind.CHANGED_DEFINITION, skill.name, None, None, label, since=definition.first_seen)
    return replace(drift, until=definition.last_seen, digest=definition.digest, diff=difference)


def versions_seen(scope: Scope) -> dict[str, dict[str, Stats]]:
    """The traffic by skill and version, with only `calls` and `succeeded` counted."""
    traffic: dict[str, dict[str, Stats]] = {}
    grouped = metrics.grouped(scope, ["skill", "version"], counts=["calls", "succeeded"], percentiles=False)
    for (name, version), stats in grouped.items():
        traffic.setdefault(name, {})[version] = stats
    return traffic


def already_running(project: Project, skill_names: Collection[str]) -> set[str]:
    """Return the unregistered skills among `skill_names` that run in production.

    That is one that has recently succeeded there, or that a gateway serves there.

    If the traffic cannot be read, return every unregistered skill. Wrongly omitting a skill would stop a
    working agent, while wrongly including a skill only lets the agent keep its own default version.
    """
    if not (unregistered := set(skill_names) - set(project.skills.values_list("name", flat=True))):
        return set()
    now_us = times.to_us(clock.now())
    scope = Scope(project.pk, now_us - RUNNING_WITHIN_US, now_us + times.HOUR, production_only=True)
    try:
        grouped = metrics.grouped(scope, ["skill"], counts=["calls", "succeeded"], percentiles=False)
    except Unavailable:
        return unregistered
    rows = reported_tools.current(project.pk).values_list("server_tool__skill", "environment")
    served = {name for name, environment in rows if scope.covers(environment)}
    return (served | {name for (name,), stats in grouped.items() if stats.succeeded}) & unregistered


def most_called(versions: Mapping[str, Stats]) -> str:
    """The version with the most calls. It is "" only if no call has a version."""
    return max(versions, key=lambda version: (bool(version), versions[version].calls, version))


def _offline_drift(skill: Skill, scope: Scope, versions: Mapping[str, Stats]) -> Iterator[Drift]:
    if skill.release.state != State.OFFLINE or skill.release.uses_default:
        return
    history = ((event.at, event.releases[0]) for event in skill.events.all())  # each past release, by its end
    live_until = [at for at, release in history if release.state != State.OFFLINE or release.uses_default]
    if live_until:
        yield from _drift_since(Kind.OFFLINE_CALLED, skill, scope, live_until[-1])
    else:
        total = metrics.combine(versions.values())
        yield Drift(Kind.OFFLINE_CALLED, skill.name, total.calls, total.succeeded)


def _version_drift(
    skill: Skill, scope: Scope, versions: Mapping[str, Stats], defaults: set[str]
) -> Iterator[Drift]:
    """`defaults` are the versions that gateways stamp while no version is stable."""
    release = skill.release
    not_live = versions.keys() - {""} - release.live  # called, but neither stable nor the candidate
    released, labels = skills.ever_released(skill), {row.label for row in skill.versions.all()}
    for version in not_live - released - defaults:
        counts = versions[version].calls, versions[version].succeeded
        yield Drift(Kind.UNAPPROVED_VERSION, skill.name, *counts, version, adoptable=version not in labels)
    rolled_back_at = skills.rollback_times(skill)
    for version in (not_live - (defaults if release.uses_default else set())) & rolled_back_at.keys():
        since = rolled_back_at[version] + ROLLBACK_GRACE
        yield from _drift_since(Kind.ROLLED_BACK_VERSION, skill, scope, since, version)


def _drift_since(
    kind: Kind, skill: Skill, scope: Scope, since: datetime, version: str = ""
) -> Iterator[Drift]:
    """Yield a drift if there were any calls from `since` on."""
    start_us = max(scope.start_us, times.to_us(since))
    if start_us < scope.end_us:
        later_scope = scope.replace(skill=skill.name, start_us=start_us, version=version or scope.version)
        if (stats := metrics.total(later_scope, ["calls", "succeeded"])).calls:
            yield Drift(kind, skill.name, stats.calls, stats.succeeded, version, since=since)


def declared_dependencies(skill: Skill) -> set[str]:
    """The dependencies of the skill's live versions or, if no version is live, of its latest version."""
    release, versions = skill.release, list(skill.versions.all())
    live_versions = [version for version in versions if version.label in release.live]
    return {name for version in live_versions or versions[-1:] for name in version.behaviour.depends_on}
