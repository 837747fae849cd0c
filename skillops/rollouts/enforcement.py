"""Whether any runtime reads a skill's rules. A switch that none reads changes nothing."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import OperationalError, models
from django.db.models import Max
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import AuditEntry, Project
from skillops.accounts.roles import Actor
from skillops.registry.models import Skill
from skillops.rollouts.models import Event, Fetch, RolloutAudit
from skillops.rollouts.rule_sets import CacheKey, RuleSet

RECORD_EVERY = timedelta(minutes=1)
LAPSES_AFTER = timedelta(days=1)


class Status(models.TextChoices):
    ENFORCED = "enforced", _("Enforced")
    BEHIND = "behind", _("Last change not fetched yet")
    NOT_ENFORCED = "not_enforced", _("Not enforced")


@dataclass(frozen=True)
class Enforcement:
    changed_at: datetime
    fetch: Fetch | None

    @property
    def up_to_date(self) -> bool:
        return self.fetch is not None and self.fetch.at >= self.changed_at

    @property
    def status(self) -> Status:
        if self.fetch is None or clock.now() - self.fetch.at > LAPSES_AFTER:
            return Status.NOT_ENFORCED
        return Status.ENFORCED if self.up_to_date else Status.BEHIND


_last_recorded: dict[tuple[int, str], tuple[CacheKey, datetime]] = {}


def record_fetch(actor: Actor, rules: RuleSet, how: Fetch.How, skill: str = "") -> None:
    """Each process writes the first fetch after a change, and then one a minute."""
    key, now = (actor.project.pk, skill), clock.now()
    if (last := _last_recorded.get(key)) and last[0] == rules.stamp and abs(now - last[1]) < RECORD_EVERY:
        return
    _last_recorded[key] = (rules.stamp, now)
    with suppress(OperationalError):  # a full disk must not stop decisions
        Fetch.objects.bulk_create(
            [Fetch(project=actor.project, skill=skill, how=how, by=actor.user.username, at=now)],
            update_conflicts=True,
            unique_fields=["project", "skill"],
            update_fields=["how", "by", "at"],
        )


def for_skill(skill: Skill) -> Enforcement:
    return for_skills(skill.project, [skill])[skill.name]


def for_skills(project: Project, skills: Iterable[Skill]) -> dict[str, Enforcement]:
    """By name, in three queries however many skills there are."""
    subjects = {skill: _group_subjects(skill) for skill in skills}
    fetches = {fetch.skill: fetch for fetch in project.fetches.all()}
    events = dict(
        Event.objects.filter(skill__in=list(subjects)).values_list("skill").annotate(Max("at")).order_by()
    )
    entries = AuditEntry.objects.filter(
        project=project,
        subject__in={subject for named in subjects.values() for subject in named},
        action__in=["group.changed", RolloutAudit.GROUP_REMOVED],
    )
    groups = dict(entries.values_list("subject").annotate(Max("at")).order_by())
    found = {}
    for skill, named in subjects.items():
        changes = [skill.created_at, events.get(skill.pk), *map(groups.get, named)]
        covering = [fetches[name] for name in ("", skill.name) if name in fetches]
        since_registered = [fetch for fetch in covering if fetch.at >= skill.created_at]
        last = max(since_registered, key=lambda fetch: fetch.at, default=None)
        found[skill.name] = Enforcement(max(filter(None, changes)), last)
    return found


def _group_subjects(skill: Skill) -> list[str]:
    release = skill.release
    return [f"group:{name}" for name in release.named_groups] if release.candidate else []
