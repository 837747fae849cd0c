"""The description change that came just before two skills started being confused."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Min

from skillops.accounts.models import Project
from skillops.core import times
from skillops.definitions import diff
from skillops.definitions.manifest import Behaviour
from skillops.registry import history, skills
from skillops.registry.models import Skill, Version
from skillops.registry.release import Action
from skillops.review import borrowing, reading, verdicts
from skillops.review.models import MISROUTES
from skillops.suspects.weeks import Week

SHORTLY = timedelta(days=14)
# After this long without a mis-route, the next one starts a new spell of confusion.
QUIET = timedelta(days=28)
STRAY_SHARE = 0.2
CHANCE = 0.05
# Skills released this close together arrived together, and neither came between the other and its requests.
TOGETHER = timedelta(days=1)


@dataclass(frozen=True)
class Rewording:
    old: Version | None  # None for a new skill
    new: Version
    at: datetime  # when anyone was first given it
    until: datetime | None = None

    @property
    def texts(self) -> tuple[str, str]:
        return self.old.behaviour.description if self.old else "", self.new.behaviour.description


@dataclass(frozen=True)
class Onset:
    change: Rewording
    other: str  # the pair's other skill; empty where that side is "no skill"
    first_at: datetime  # the first mis-route after the change
    before: int
    after: int
    taken: list[str]

    @property
    def skill(self) -> str:
        return self.change.new.skill.name

    @property
    def diff(self) -> diff.Diff:
        old, new = self.change.texts
        return diff.compare(Behaviour(description=old), Behaviour(description=new))


def of(project: Project, week: Week, chosen: str, expected: str) -> Onset | None:
    """Of several changes that fit, one that took the other's words is preferred, and then the latest."""
    spell = _spell(project, week, chosen, expected)
    found = []
    for name, other in ((chosen, expected), (expected, chosen)):
        skill, neighbour = skills.find(project, name), skills.find(project, other)
        for change in _rewordings(skill) if skill else ():
            was_there = neighbour and neighbour.created_at < change.at - TOGETHER
            if not change.old and not (name == chosen and (was_there or not other)):
                continue
            # While a rollout is partial, calls that ran the old version are not the new one's doing.
            spared = change.old.label if change.old and name == chosen else None
            after = [at for at, version in spell if at >= change.at and version != spared]
            before = sum(at < change.at for at, _version in spell)
            if not after or after[0] > change.at + SHORTLY or (change.until and after[0] > change.until):
                continue
            if before > max(STRAY_SHARE * len(after), 1 if len(after) > 1 else 0):
                continue
            theirs = reading.live_at(neighbour, change.at).behaviour.description if neighbour else ""
            taken = borrowing.taken(*change.texts, theirs)
            if taken or _by_chance(project, week, change.at, before, after) < CHANCE:
                found.append(Onset(change, other, after[0], before, len(after), taken))
    return max(found, key=lambda one: (bool(one.taken), one.change.at), default=None)


def _by_chance(project: Project, week: Week, at: datetime, before: int, after: list[datetime]) -> float:
    """How often a steady confusion would put as few before `at`. Time that nobody reviewed proves nothing."""
    lately = verdicts.standing(project).filter(start_us__gte=times.to_us(at - QUIET))
    first = times.to_datetime(lately.aggregate(first=Min("start_us"))["first"])
    since = max(times.to_datetime(Week.holding(first, week.zone).start_us), at - QUIET)
    if since >= at:
        return 1.0
    from scipy.special import bdtr  # slow to import

    # The last mis-route ends the span, so it is no evidence itself.
    share, others = (at - since) / (after[-1] - since), before + len(after) - 1
    return float(bdtr(before, others, share))


def _spell(project: Project, week: Week, chosen: str, expected: str) -> list[tuple[datetime, str]]:
    """The time and version of each mis-route in the pair's latest spell, up to the end of the week."""
    confirmed = verdicts.standing(project).filter(
        kind__in=MISROUTES, skill=chosen, expected_skill=expected, start_us__lt=week.end_us
    )
    spell: list[tuple[datetime, str]] = []
    for start_us, version in confirmed.order_by("-start_us").values_list("start_us", "version"):
        at = times.to_datetime(start_us)
        if spell and spell[-1][0] - at > QUIET:
            break
        spell.append((at, version))
    return spell[::-1]


def _rewordings(skill: Skill) -> Iterator[Rewording]:
    versions = {version.label: version for version in skill.versions.all()}
    found = [
        Rewording(versions.get(one.replaces), versions[one.version], one.start, one.stays[-1].end)
        for one in history.rollouts(skill)
    ]
    for event in skill.events.filter(action=Action.BASELINE):
        live = versions[event.release.stable]
        # A baseline of a skill's only version says when SkillOps learned of it, not that it changed.
        if old := skill.versions.filter(id__lt=live.pk).last():
            found.append(Rewording(old, live, event.at))
    return (one for one in found if one.texts[0] != one.texts[1])
