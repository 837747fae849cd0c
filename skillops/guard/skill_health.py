"""A skill's health, callers and guard report, for a change's approver. Works while ClickHouse is down."""

from collections.abc import Sequence
from dataclasses import dataclass

from skillops import clock
from skillops.accounts.models import Project
from skillops.core.errors import QueryTooHeavy, Unavailable
from skillops.core.times import DAY, to_us
from skillops.guard import reports
from skillops.registry import drift
from skillops.registry.models import Skill
from skillops.rollouts import enforcement
from skillops.telemetry.queries import lineage, metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope


@dataclass(frozen=True)
class Caller:
    """A skill that calls this one, or declares that it depends on it."""

    skill: str
    distance: int | None  # in lineage, where 1 is direct; None if it was not seen calling
    declared: bool


@dataclass(frozen=True)
class SkillHealth:
    """A skill's health, callers and guard report, for the approver of a change to it."""

    skill: Skill
    # Over the last day; None if calls cannot be read, and then only declared callers are listed.
    health: Stats | None
    callers: list[Caller]
    guard: reports.Report
    outlook: reports.Outlook
    enforcement: enforcement.Enforcement

    @property
    def condition(self) -> str:
        return lineage.health(self.health or Stats())


def for_skills(project: Project, skills: Sequence[Skill]) -> list[SkillHealth]:
    if not skills:
        return []
    registered = project.skills.prefetch_related("versions")
    declared = {skill.name: drift.declared_dependencies(skill) for skill in registered}
    enforced = enforcement.for_skills(project, skills)
    results = []
    for skill in skills:
        health, seen = _traffic(skill)
        declaring = {name for name, needed in declared.items() if skill.name in needed} - {skill.name}
        names = [*seen, *sorted(declaring - seen.keys())]
        callers = [Caller(name, seen.get(name), name in declaring) for name in names]
        guard = reports.report(skill)
        results.append(
            SkillHealth(skill, health, callers, guard, reports.outlook(skill), enforced[skill.name])
        )
    return results


def _traffic(skill: Skill) -> tuple[Stats | None, dict[str, int]]:
    """The skill's figures for the last day, and its callers of the last week with their distances."""
    now_us = to_us(clock.now())
    day = Scope(skill.project_id, now_us - DAY, now_us, skill.name)
    week = Scope(skill.project_id, now_us - 7 * DAY, now_us)
    try:
        return metrics.total(day, metrics.HEADLINE_COUNTS), lineage.callers(week, skill.name)
    except (Unavailable, QueryTooHeavy):
        return None, {}
