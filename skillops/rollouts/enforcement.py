"""Tracks whether runtimes fetch a skill's *rule*, its part of the rule set. If not, nothing obeys it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import OperationalError, models
from django.db.models import Max
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor
from skillops.registry.models import Skill
from skillops.registry.release import Action
from skillops.rollouts.models import Event, Fetch, RolloutAudit
from skillops.rollouts.rule_sets import CacheKey, RuleSet

RECORD_EVERY = timedelta(minutes=1)  # how often a process records fetches of an unchanged rule set
LAPSES_AFTER = timedelta(days=1)  # with no fetch for this long, a skill is no longer enforced


class Status(models.TextChoices):
    ENFORCED = "enforced", _("Enforced")
    BEHIND = "behind", _("Last change not fetched yet")
    NOT_ENFORCED = "not_enforced", _("Not enforced")


@dataclass(frozen=True)
class Enforcement:
    changed_at: datetime  # when the skill's rule last changed
    fetch: Fetch | None  # the last fetch that included the skill

    @property
    def up_to_date(self) -> bool:
        return self.fetch is not None and self.fetch.at >= self.changed_at

    @property
    def status(self) -> Status:
        if self.fetch is None or clock.now() - self.fetch.at > LAPSES_AFTER:
            return Status.NOT_ENFORCED
        return Status.ENFORCED if self.up_to_date else Status.BEHIND


# By project and skill: the rule set whose fetch this process last recorded, and when.
_last_recorded: dict[tuple[int, str], tuple[CacheKey, datetime]] = {}


def record_fetch(actor: Actor, rule_set: RuleSet, how: Fetch.How, skill: str = "") -> None:
    """Record a runtime's fetch. A process saves the first fetch after a change, then one a minute."""
    key, now = (actor.project.pk, skill), clock.now()
    last = _last_recorded.get(key)
    if last and last[0] == rule_set.cache_key and abs(now - last[1]) < RECORD_EVERY:
        return
    _last_recorded[key] = (rule_set.cache_key, now)
    with suppress(OperationalError):  # a full disk must not stop assignments
        Fetch.objects.bulk_create(
            [Fetch(project=actor.project, skill=skill, how=how, by=actor.user.username, at=now)],
            update_conflicts=True,
            unique_fields=["project", "skill"],
            update_fields=["how", "by", "at"],
        )


def for_skill(skill: Skill) -> Enforcement:
    return for_skills(skill.project, [skill])[skill.name]


def for_skills(project: Project, skills: Iterable[Skill]) -> dict[str, Enforcement]:
    """Return the enforcement of each skill by name, in three queries however many there are."""
    subjects = {}  # for each skill, the audit log's subjects for the groups in its rollout
    for skill in skills:
        release = skill.release
        subjects[skill] = [f"group:{name}" for name in release.named_groups if release.candidate]
    fetches = {fetch.skill: fetch for fetch in project.fetches.all()}
    events = Event.objects.filter(skill__in=list(subjects))  # the changes to their releases
    last_event_at = dict(events.values_list("skill").annotate(Max("at")).order_by())
    audit_entries = project.audit_entries.filter(
        subject__in={subject for group_subjects in subjects.values() for subject in group_subjects},
        action__in=[Action.SET_GROUP, RolloutAudit.GROUP_REMOVED],
    )
    group_changed_at = dict(audit_entries.values_list("subject").annotate(Max("at")).order_by())
    by_name = {}
    for skill, group_subjects in subjects.items():
        times = [skill.created_at, last_event_at.get(skill.pk), *map(group_changed_at.get, group_subjects)]
        skill_fetches = [fetches[name] for name in ("", skill.name) if name in fetches]  # "" is all skills
        since_registered = [fetch for fetch in skill_fetches if fetch.at >= skill.created_at]
        last_fetch = max(since_registered, key=lambda fetch: fetch.at, default=None)
        by_name[skill.name] = Enforcement(max(filter(None, times)), last_fetch)
    return by_name
