"""Finds drift: differences between the traffic and the registry."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import models
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import Project
from skillops.core import times
from skillops.core.errors import Unavailable
from skillops.definitions import names
from skillops.registry import skills
from skillops.registry.models import Skill
from skillops.registry.release import State
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import lineage, metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

# Runtimes poll, so calls within this time after a rollback are not drift.
ROLLBACK_GRACE = timedelta(minutes=5)
# Long enough to catch a tool that runs once a month.
RUNNING_WITHIN = 35 * times.DAY


class Kind(models.TextChoices):
    OFFLINE_CALLED = "offline_called", _("Called while offline")
    UNAPPROVED_VERSION = "unapproved_version", _("Version never released")
    ROLLED_BACK_VERSION = "rolled_back_version", _("Version called after its rollback")
    UNREGISTERED = "unregistered", _("Not registered")
    UNDECLARED_DEPENDENCY = "undeclared_dependency", _("Dependency not declared")


@dataclass(frozen=True)
class Drift:
    kind: Kind
    skill: str
    calls: int
    succeeded: int
    version: str = ""  # for an unregistered skill, the most called one
    depends_on: str = ""
    since: datetime | None = None  # only calls from then on count
    adoptable: bool = False  # the skill, or this version of it, is not registered

    @property
    def obstacle(self) -> str:
        """Why it cannot be adopted. Empty if it can, or if there is nothing to adopt."""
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
    edges = parallel.start(lineage.nested_edges, scope)
    seen = versions_seen(scope)
    registered = {skill.name: skill for skill in project.skills.prefetch_related("versions", "events")}
    drifts = []
    for name, versions in seen.items():
        if skill := registered.get(name):
            drifts += [*_offline_drift(skill, scope, versions), *_version_drift(skill, scope, versions)]
        else:
            total = metrics.combine(versions.values())
            counts = total.calls, total.succeeded
            drifts.append(Drift(Kind.UNREGISTERED, name, *counts, most_called(versions), adoptable=True))
    for edge in edges.result():
        caller = registered.get(edge.source)
        if caller and edge.target != edge.source and edge.target not in declared_dependencies(caller):
            counts = edge.calls, edge.calls - edge.failed
            drifts.append(Drift(Kind.UNDECLARED_DEPENDENCY, edge.source, *counts, depends_on=edge.target))
    return sorted(drifts, key=lambda one: (list(Kind).index(one.kind), -one.calls, one.skill, one.version))


def versions_seen(scope: Scope) -> dict[str, dict[str, Stats]]:
    """The traffic by skill and version, with only `calls` and `succeeded` counted."""
    seen: dict[str, dict[str, Stats]] = {}
    grouped = metrics.grouped(scope, ["skill", "version"], counts=["calls", "succeeded"], percentiles=False)
    for (name, version), stats in grouped.items():
        seen.setdefault(name, {})[version] = stats
    return seen


def already_running(project: Project, skill_names: Collection[str]) -> set[str]:
    """The unregistered skills among these that have recently succeeded in production.

    If the traffic cannot be read, this returns all the unregistered ones. Wrongly leaving one out would stop
    a working agent, while wrongly including one only lets the agent keep its own default version.
    """
    if not (unregistered := set(skill_names) - set(project.skills.values_list("name", flat=True))):
        return set()
    now_us = times.to_us(clock.now())
    scope = Scope(project.pk, now_us - RUNNING_WITHIN, now_us + times.HOUR, production_only=True)
    try:
        grouped = metrics.grouped(scope, ["skill"], counts=["calls", "succeeded"], percentiles=False)
    except Unavailable:
        return unregistered
    return {name for (name,), stats in grouped.items() if stats.succeeded} & unregistered


def most_called(versions: Mapping[str, Stats]) -> str:
    """The version with the most calls. Calls without a version come last."""
    return max(versions, key=lambda version: (bool(version), versions[version].calls, version))


def _offline_drift(skill: Skill, scope: Scope, versions: Mapping[str, Stats]) -> Iterator[Drift]:
    if skill.release.state != State.OFFLINE or skill.release.uses_default:
        return
    earlier = ((event.at, event.releases[0]) for event in skill.events.all())
    live_before = [at for at, release in earlier if release.state != State.OFFLINE or release.uses_default]
    if live_before:
        yield from _drift_since(Kind.OFFLINE_CALLED, skill, scope, live_before[-1])
    else:
        total = metrics.combine(versions.values())
        yield Drift(Kind.OFFLINE_CALLED, skill.name, total.calls, total.succeeded)


def _version_drift(skill: Skill, scope: Scope, versions: Mapping[str, Stats]) -> Iterator[Drift]:
    release = skill.release
    not_live = versions.keys() - {""} - release.live
    released, known = skills.ever_released(skill), {row.label for row in skill.versions.all()}
    for version in not_live - released:
        counts = versions[version].calls, versions[version].succeeded
        yield Drift(Kind.UNAPPROVED_VERSION, skill.name, *counts, version, adoptable=version not in known)
    dropped = skills.rollback_times(skill)
    for version in not_live & dropped.keys():
        since = dropped[version] + ROLLBACK_GRACE
        yield from _drift_since(Kind.ROLLED_BACK_VERSION, skill, scope, since, version)


def _drift_since(
    kind: Kind, skill: Skill, scope: Scope, since: datetime, version: str = ""
) -> Iterator[Drift]:
    """Yield a drift if there were any calls from `since` on."""
    start_us = max(scope.start_us, times.to_us(since))
    if start_us < scope.end_us:
        later = scope.replace(skill=skill.name, start_us=start_us, version=version or scope.version)
        if (stats := metrics.total(later, ["calls", "succeeded"])).calls:
            yield Drift(kind, skill.name, stats.calls, stats.succeeded, version, since=since)


def declared_dependencies(skill: Skill) -> set[str]:
    """The skills that its live versions depend on or, if none is live, its latest version."""
    release, versions = skill.release, list(skill.versions.all())
    live = [version for version in versions if version.label in release.live]
    return {name for version in live or versions[-1:] for name in version.behaviour.depends_on}
