"""The guard's reports on a skill, for pages, approvers and the API. They work while ClickHouse is down."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from django.conf import settings
from django.db import OperationalError
from django.utils import translation
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts.models import Project
from skillops.core.errors import QueryTooHeavy, Unavailable
from skillops.core.times import DAY, HOUR, to_us
from skillops.guard import figures, holding, reasons, rollback, watches
from skillops.guard.analysis import Analysis, Assessment
from skillops.guard.models import Look
from skillops.guard.watches import Watch
from skillops.registry import drift, environments, history
from skillops.registry.models import Skill
from skillops.rollouts import enforcement
from skillops.telemetry.queries import lineage, metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

# The outlook uses the shortest of these periods that has calls, so that a runtime which has just begun to
# report versions soon counts.
OUTLOOK_PERIODS_US = (HOUR, DAY, 7 * DAY)


@dataclass(frozen=True)
class Report:
    assessment: Assessment | None  # None when no rollout is watched
    cause: str  # a code for programs: an `analysis.Cause`, "no_rollout" or "rolled_back"
    reason: str  # the cause, in a sentence for people
    version: str | None = None  # the version that is assessed
    watching: bool = False  # the guard still checks it: during its rollout, and for a day after
    watch_ends_at: datetime | None = None
    looked_at: datetime | None = None  # when the guard last checked the rollout
    rolled_back_at: datetime | None = None
    figures: dict[str, Any] = field(default_factory=figures.EMPTY.copy)
    previous: "Report | None" = None  # on the rollout before, if its version is stable and still watched


@dataclass(frozen=True)
class Outlook:
    """Whether the guard could see a rollout that started now."""

    cause: Literal["versioned", "no_version", "no_traffic", "no_production_traffic", "storage"]
    reason: str  # the cause, in a sentence for people; "storage" means that ClickHouse cannot be read

    @property
    def unguarded(self) -> bool:
        return self.cause != "versioned"


def report(skill: Skill) -> Report:
    """Report on the skill's newest rollout."""
    newest = None
    for watch in watches.watched(skill, clock.now()):
        newest = _live_report(watch, newest)
    if newest and skill.release.candidate:
        return newest
    no_rollout = Report(None, "no_rollout", _("No rollout of this skill is being watched."))
    return _rollback_report(skill, newest) or newest or no_rollout


def _live_report(watch: Watch, previous: Report | None) -> Report:
    try:
        analysis = watch.analyse(clock.now())
        if analysis.assessment == Assessment.NEEDS_REVIEW and not watch.holds.open:
            watch = _held(watch, analysis)
        report_figures = figures.build(watch, analysis)
    except (Unavailable, QueryTooHeavy):
        analysis = Analysis("routing_shift" if watch.holds.open else "storage")
        report_figures = figures.build(watch, analysis)
    if analysis.assessment == Assessment.NEEDS_REVIEW and not watch.holds.open:
        # Until the hold is stored, there is nothing to review or accept.
        analysis = replace(analysis, cause="suspect_routing")
    looks = Look.objects.filter(skill=watch.skill, environment=watch.skill.governed_by)
    return Report(
        analysis.assessment,
        analysis.cause,
        reasons.reason(watch, analysis),
        version=watch.rollout.version,
        watching=True,
        watch_ends_at=watch.ends_at,
        looked_at=looks.filter(at__gte=watch.rollout.start).values_list("at", flat=True).first(),
        figures=report_figures,
        previous=previous,
    )


def _held(watch: Watch, analysis: Analysis) -> Watch:
    """Store the hold now, so that nobody who reads of a proven shift can still widen the rollout."""
    if not watch.skill.follows_production:
        with suppress(OperationalError), translation.override(settings.LANGUAGE_CODE):  # as the worker writes
            holding.hold(watch, analysis)
    return replace(watch)  # a copy reads its holds again


def _rollback_report(skill: Skill, previous: Report | None) -> Report | None:
    """A report from the audit log, if the last change of version was the guard's rollback."""
    event = skill.events.filter(action__in=history.VERSION_ACTIONS).select_related("entry").last()
    if not (event and event.entry.actor == rollback.ACTOR and (stored := event.entry.details.get("guard"))):
        return None
    return Report(
        Assessment.WORSE,
        "rolled_back",
        reasons.audit_reason(event.entry),
        version=stored["candidate"]["version"],
        looked_at=event.at,
        rolled_back_at=event.at,
        figures=figures.EMPTY | stored,
        previous=previous,
    )


def outlook(skill: Skill) -> Outlook:
    """Tell whoever starts or approves a rollout whether the guard could see it."""
    try:
        return _outlook(skill, to_us(clock.now()))
    except (Unavailable, QueryTooHeavy):
        return Outlook("storage", _("The guard cannot read the calls just now."))


def _outlook(skill: Skill, now_us: int) -> Outlook:
    own = Scope(skill.project_id, 0, 0, skill.name, own_environment=skill.other_environment)
    counted = own if skill.other_environment else environments.governed_calls(skill)
    for period_us in OUTLOOK_PERIODS_US:
        period = {"start_us": now_us - period_us, "end_us": now_us}
        calls = metrics.calls_by(counted.replace(**period), "version")
        if 2 * calls.get("", 0) > sum(calls.values()):
            reason = _("Calls to this skill mostly carry no version, so the guard cannot see a candidate.")
            return Outlook("no_version", reason)
        if calls:
            return Outlook("versioned", _("Recent calls to this skill carry their version."))
    if metrics.calls_by(own.replace(**period), "version"):
        reason = _(
            "For a week this skill has had calls only in staging, dev, test and the like, "
            "which the guard does not count."
        )
        return Outlook("no_production_traffic", reason)
    reason = _("This skill has had no calls for a week, so the guard may have nothing to judge.")
    return Outlook("no_traffic", reason)


@dataclass(frozen=True)
class Caller:
    """A skill that calls the reported skill, or declares that it depends on it."""

    skill: str
    distance: int | None  # 1 for a direct caller, 2 for its caller; None if it was not seen calling
    declared: bool  # its definition lists the reported skill in `depends_on`


@dataclass(frozen=True)
class SkillHealth:
    """A skill's health, callers and guard report, for the approver of a change to it."""

    skill: Skill
    # The last day's figures. None if calls cannot be read, and then only declared callers are listed.
    health: Stats | None
    callers: list[Caller]
    guard: Report
    outlook: Outlook  # whether the guard could see a rollout that started now
    enforcement: enforcement.Enforcement

    @property
    def condition(self) -> str:
        return lineage.health(self.health or Stats())  # in a word: healthy, degraded, failing or unknown


def skill_health(project: Project, skills: Sequence[Skill]) -> list[SkillHealth]:
    if not skills:
        return []
    all_skills = project.skills.prefetch_related("versions")
    dependencies = {skill.name: drift.declared_dependencies(skill) for skill in all_skills}
    by_name = enforcement.for_skills(project, skills)
    results = []
    for skill in skills:
        health, distances = _traffic(skill)
        dependents = {name for name, targets in dependencies.items() if skill.name in targets} - {skill.name}
        names = [*distances, *sorted(dependents - distances.keys())]
        callers = [Caller(name, distances.get(name), name in dependents) for name in names]
        guard = report(skill)
        results.append(SkillHealth(skill, health, callers, guard, outlook(skill), by_name[skill.name]))
    return results


def _traffic(skill: Skill) -> tuple[Stats | None, dict[str, int]]:
    """The skill's figures for the last day, and its callers of the last week with their distances."""
    now_us = to_us(clock.now())
    day = Scope(skill.project_id, now_us - DAY, now_us, skill.name, own_environment=skill.other_environment)
    week = Scope(skill.project_id, now_us - 7 * DAY, now_us)
    try:
        return metrics.total(day, metrics.HEADLINE_COUNTS), lineage.callers(week, skill.name)
    except (Unavailable, QueryTooHeavy):
        return None, {}
