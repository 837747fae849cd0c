"""All that a reviewer reads about one item."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from skillops import clock
from skillops.accounts.models import Project
from skillops.core import times
from skillops.core.errors import Unavailable
from skillops.definitions import risk
from skillops.registry import skills
from skillops.registry.models import Skill, Version
from skillops.review import verdicts
from skillops.review.queue import Item
from skillops.suspects import reasons
from skillops.suspects.models import Suspect
from skillops.telemetry.queries import traces


@dataclass(frozen=True)
class Described:
    """A skill as the router saw it. Only the name is known of one that is not registered."""

    skill: str
    version: str = ""
    description: str = ""
    risk: str = ""


@dataclass(frozen=True)
class Reading:
    item: Item
    chosen: Described | None
    suggested: Described | None  # for a case, what it expects
    reasons: list[str]
    others: list[Suspect]  # the rest of the group, as far as one verdict can cover it
    reply: str = ""  # what the agent said instead of calling a skill


def of(project: Project, item: Item) -> Reading:
    subject = item.subject
    if not isinstance(subject, Suspect):
        chosen, expected = (
            _described(project, name, clock.now()) for name in (item.skill, subject.expected_skill)
        )
        return Reading(item, chosen, expected, [], [])
    then = times.to_datetime(subject.start_us)
    chosen = _described(project, subject.skill, then, subject.version)
    if item.source == "sample":
        return Reading(item, chosen, None, [], [])
    suggested = _described(project, subject.suggested_skill, then)
    others = item.waiting[1 : verdicts.MAX_CALLS]
    return Reading(item, chosen, suggested, reasons.words(subject), others, _reply(project, subject))


def _reply(project: Project, suspect: Suspect) -> str:
    with suppress(Unavailable):  # the queue works while ClickHouse is down
        if not suspect.skill and (turn := traces.load_summary(project.id, suspect.trace_id)):
            return turn.reply
    return ""


def _described(project: Project, name: str, then: datetime, label: str = "") -> Described | None:
    if not (skill := skills.find(project, name)):
        return Described(name, label) if name else None
    version = skill.versions.filter(label=label).first() or live_at(skill, then)
    level = skill.release.risk
    if level == risk.Risk.UNRATED:
        level = version.risk
    return Described(name, version.label, version.behaviour.description, level)


def live_at(skill: Skill, moment: datetime) -> Version:
    """Before any release, the last version registered by then, else the first that is known to have run."""
    events = skill.events.all()
    for event in (*events.filter(at__lte=moment).reverse()[:1], *events.filter(at__gt=moment)):
        if label := event.release.stable or event.release.candidate:
            if event.at > moment and (earlier := skill.versions.filter(created_at__lte=moment).last()):
                return earlier
            return skills.version(skill, label)
    return skill.versions.filter(created_at__lte=moment).last() or skill.versions.earliest("id")
