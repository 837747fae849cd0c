"""Whether a skill's *rule*, its part of the rule set, is in force: runtimes fetch it, and calls obey it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import msgspec
from django.db import OperationalError, models
from django.db.models import Max
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor
from skillops.core.environment_names import PRODUCTION
from skillops.registry import environments
from skillops.registry.models import Skill
from skillops.registry.release import Action
from skillops.rollouts.models import Event, Evidence, Fetch, RolloutAudit
from skillops.rollouts.rule_sets import CacheKey, RuleSet

RECORD_EVERY = timedelta(minutes=1)  # how often a process records fetches of an unchanged rule set
LAPSES_AFTER = timedelta(days=1)  # with no fetch for this long, a skill is no longer enforced


class Status(models.TextChoices):
    ENFORCED = "enforced", _("Enforced")
    DISOBEYED = "disobeyed", _("Disobeyed")
    UNVERIFIED = "unverified", _("Fetched, not verified")
    UNKNOWN = "unknown", _("Cannot be verified now")
    BEHIND = "behind", _("Last change not fetched yet")
    NOT_ENFORCED = "not_enforced", _("Not enforced")


class Example(msgspec.Struct, frozen=True):
    """A call that disobeyed."""

    fault: str
    trace_id: str
    at: datetime
    version: str | None
    expected_version: str | None


class AgentEvidence(msgspec.Struct, frozen=True, kw_only=True):
    """One agent's calls of a skill since its rule last changed."""

    agent: str
    status: Literal["obeys", "disobeys", "unverified"]
    calls: int
    obeyed: int
    wrong_version: int
    wrong_definition: int
    ran_while_withheld: int
    is_proof: bool  # it obeyed for a user who gets the candidate, or nobody gets one
    last_call_at: datetime
    example: Example | None

    @property
    def disobeyed(self) -> int:
        return self.wrong_version + self.wrong_definition + self.ran_while_withheld


@dataclass(frozen=True)
class Enforcement:
    changed_at: datetime  # when the skill's rule last changed
    fetch: Fetch | None  # the last fetch that included the skill
    agents: list[AgentEvidence] | None  # None while the traffic cannot be read

    @property
    def up_to_date(self) -> bool:
        return self.fetch is not None and self.fetch.at >= self.changed_at

    @property
    def disobeying(self) -> list[AgentEvidence]:
        return [each for each in self.agents or () if each.status == "disobeys"]

    @property
    def unverified(self) -> list[AgentEvidence]:
        return [each for each in self.agents or () if each.status == "unverified"]

    @property
    def obeyed(self) -> int:
        return sum(each.obeyed for each in self.agents or ())

    @property
    def status(self) -> Status:
        if self.fetch is None or clock.now() - self.fetch.at > LAPSES_AFTER:
            return Status.NOT_ENFORCED
        if self.disobeying:
            return Status.DISOBEYED
        if not self.up_to_date:
            return Status.BEHIND
        if self.agents is None:
            return Status.UNKNOWN
        is_proven = any(each.is_proof for each in self.agents) and not self.unverified
        return Status.ENFORCED if is_proven else Status.UNVERIFIED


# By project, environment and skill: the rule set whose fetch this process last recorded, and when.
_last_recorded: dict[tuple[int, str, str], tuple[CacheKey, datetime]] = {}


def record_fetch(actor: Actor, rule_set: RuleSet, how: Fetch.How, skill: str = "") -> None:
    """Record a runtime's fetch. A process saves the first fetch after a change, then one a minute."""
    key, now = (actor.project.pk, rule_set.environment, skill), clock.now()
    last = _last_recorded.get(key)
    if last and last[0] == rule_set.cache_key and abs(now - last[1]) < RECORD_EVERY:
        return
    _last_recorded[key] = (rule_set.cache_key, now)
    with suppress(OperationalError):  # a full disk must not stop assignments
        Fetch.objects.bulk_create(
            [
                Fetch(
                    project=actor.project,
                    environment=rule_set.environment,
                    skill=skill,
                    how=how,
                    by=actor.user.username,
                    at=now,
                )
            ],
            update_conflicts=True,
            unique_fields=["project", "skill", "environment"],
            update_fields=["how", "by", "at"],
        )


def for_skill(skill: Skill) -> Enforcement:
    return for_skills(skill.project, [skill])[skill.name]


def for_skills(project: Project, skills: Iterable[Skill]) -> dict[str, Enforcement]:
    """Return the enforcement of each skill by name, in a few queries however many there are."""
    skills = list(skills)
    changed_at = change_times(project, skills)
    fetches = {(fetch.skill, fetch.environment): fetch for fetch in project.fetches.all()}
    evidence = {(row.skill_id, row.environment): row for row in Evidence.objects.filter(skill__in=skills)}
    has_others = any(skill.other_environment for skill in skills)
    with_rule_sets = environments.with_own_release(skill__project=project) if has_others else ()
    by_name = {}
    for skill in skills:
        environment = skill.environment if skill.environment in with_rule_sets else PRODUCTION
        its_fetches = [fetches.get((name, environment)) for name in ("", skill.name)]  # "" is all skills
        since_registered = [fetch for fetch in its_fetches if fetch and fetch.at >= skill.created_at]
        last_fetch = max(since_registered, key=lambda fetch: fetch.at, default=None)
        agents = _agents(evidence.get((skill.pk, skill.environment)), changed_at[skill.name])
        by_name[skill.name] = Enforcement(changed_at[skill.name], last_fetch, agents)
    return by_name


def _agents(evidence: Evidence | None, changed_at: datetime) -> list[AgentEvidence] | None:
    if evidence and evidence.agents is None:
        return None
    is_current = evidence is not None and evidence.changed_at == changed_at
    return msgspec.convert(evidence.agents, list[AgentEvidence]) if evidence and is_current else []


def change_times(project: Project, skills: list[Skill]) -> dict[str, datetime]:
    """When each skill's rule, or a group in its rollout, last changed."""
    subjects = {}  # for each skill, the audit log's subjects for the groups in its rollout
    for skill in skills:
        release = skill.release
        subjects[skill.name] = [f"group:{name}" for name in release.named_groups if release.candidate]
    events = Event.everywhere.filter(skill__in=skills).values_list("skill", "environment")
    last_event_at = {(pk, name): at for pk, name, at in events.annotate(Max("at")).order_by()}
    audit_entries = project.audit_entries.filter(
        subject__in={subject for group_subjects in subjects.values() for subject in group_subjects},
        action__in=[Action.SET_GROUP, RolloutAudit.GROUP_REMOVED],
    )
    group_changed_at = dict(audit_entries.values_list("subject").annotate(Max("at")).order_by())
    by_name = {}
    for skill in skills:
        times = [last_event_at.get((skill.pk, name)) for name in (skill.environment, skill.governed_by)]
        times += map(group_changed_at.get, subjects[skill.name])
        by_name[skill.name] = max([skill.created_at, *filter(None, times)])
    return by_name
