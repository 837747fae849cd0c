"""Finding the onset of a confusion: the description change just before two skills began to be mixed up.

An episode is a run of confirmed mis-routes between the same two skills, with no long gap in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Min

from skillops.accounts.models import Project
from skillops.core import times
from skillops.definitions import diff
from skillops.definitions.manifest import Behaviour
from skillops.quality.review import verdicts
from skillops.quality.review.models import MISROUTES
from skillops.quality.suspects.weeks import Week
from skillops.quality.text import terms, tokeniser
from skillops.registry import history, skills
from skillops.registry.models import Skill, Version
from skillops.registry.release import Action

MAX_DELAY = timedelta(days=14)  # from a change to the first mis-route that it can explain
EPISODE_GAP = timedelta(days=28)  # after this long without a mis-route, the next one starts a new episode
MAX_EARLIER_SHARE = 0.2  # mis-routes before the change, as a share of those after it
MAX_P_VALUE = 0.05  # a change that borrowed no words is blamed only if its timing is this unlikely by chance
# Skills released this close together count as simultaneous, so neither took the other's requests.
SAME_RELEASE_WITHIN = timedelta(days=1)
# Words that are trimmed from both ends of a borrowed phrase.
_CONNECTIVES = frozenset(
    [*"的和与或", "a", "an", "and", "by", "for", "in", "of", "on", "or", "the", "to", "with"]
)
MAX_COMPARED_LENGTH = 4000  # characters of each description


def borrowed_phrases(old: str, new: str, rival: str) -> list[str]:
    """The longest phrases that the `new` description shares with `rival`, and `old` lacked.

    Labels such as "Examples:" are ignored, and so are sentences that say what a skill is not for.
    """
    old, new, rival = (terms.stated_purpose(text[:MAX_COMPARED_LENGTH]) for text in (old, new, rival))
    tokens, rival_tokens = (tokeniser.locate(text, joiners="'’-", punctuation=True) for text in (new, rival))
    words = [word for word, _start, _end in tokens]
    rival_text, old_terms = _spaced([word for word, _start, _end in rival_tokens]), terms.extract(old)
    phrases: dict[str, str] = {}
    start = 0
    while start < len(words):
        end = start
        while end < len(words) and words[end][0].isalnum() and _spaced(words[start : end + 1]) in rival_text:
            end += 1
        if indices := [index for index in range(start, end) if words[index] not in _CONNECTIVES]:
            phrase = new[tokens[indices[0]][1] : tokens[indices[-1]][2]]
            if len(phrase) > 1 and terms.extract(phrase) - old_terms:
                phrases.setdefault(_spaced(words[indices[0] : indices[-1] + 1]), phrase)
        start = max(end, start + 1)
    return [text for key, text in phrases.items() if not any(key in rest for rest in set(phrases) - {key})]


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "


def version_live_at(skill: Skill, moment: datetime) -> Version:
    """The version that was live at `moment`.

    Before any release, return the last version registered by then, or else the first known to have run.
    """
    events = skill.events.all()  # the history of the skill's release
    for event in (*events.filter(at__lte=moment).reverse()[:1], *events.filter(at__gt=moment)):
        if label := event.release.stable or event.release.candidate:
            if event.at > moment and (earlier := skill.versions.filter(created_at__lte=moment).last()):
                return earlier
            return skills.version(skill, label)
    return skill.versions.filter(created_at__lte=moment).last() or skill.versions.earliest("id")


@dataclass(frozen=True)
class DescriptionChange:
    old: Version | None  # None for a new skill
    new: Version
    at: datetime  # when the new version first reached an end user
    until: datetime | None = None  # when it was rolled back or replaced

    @property
    def texts(self) -> tuple[str, str]:
        return self.old.behaviour.description if self.old else "", self.new.behaviour.description


@dataclass(frozen=True)
class Onset:
    """A description change that may have caused two skills to be confused."""

    change: DescriptionChange
    other: str  # the pair's other skill; empty where that side is "no skill"
    first_at: datetime  # the first mis-route after the change
    before: int  # the episode's mis-routes before the change
    after: int  # the episode's mis-routes after the change
    taken: list[str]  # the phrases that the change borrowed from the other skill's description

    @property
    def skill(self) -> str:
        return self.change.new.skill.name

    @property
    def diff(self) -> diff.Diff:
        old, new = self.change.texts
        return diff.compare(Behaviour(description=old), Behaviour(description=new))


def find(project: Project, week: Week, chosen: str, expected: str) -> Onset | None:
    """The change that best explains why `chosen` was called instead of `expected`, if any does.

    A change that borrowed the other skill's words is preferred, and then the latest change.
    """
    episode = _latest_episode(project, week, chosen, expected)
    onsets = []
    for name, other_name in ((chosen, expected), (expected, chosen)):
        skill, neighbour = skills.find(project, name), skills.find(project, other_name)
        for change in _description_changes(skill) if skill else ():
            neighbour_is_older = neighbour and neighbour.created_at < change.at - SAME_RELEASE_WITHIN
            # A new skill explains only the calls that it took from an older skill, or from no skill.
            if not change.old and not (name == chosen and (neighbour_is_older or not other_name)):
                continue
            # During a partial rollout, calls that ran the old version do not count against the new version.
            old_version = change.old.label if change.old and name == chosen else None
            after = [at for at, version in episode if at >= change.at and version != old_version]
            before = sum(at < change.at for at, _version in episode)
            if not after or after[0] > change.at + MAX_DELAY or (change.until and after[0] > change.until):
                continue
            if before > max(MAX_EARLIER_SHARE * len(after), 1 if len(after) > 1 else 0):  # it began earlier
                continue
            other_text = version_live_at(neighbour, change.at).behaviour.description if neighbour else ""
            borrowed = borrowed_phrases(*change.texts, other_text)
            if borrowed or _p_value(project, week, change.at, before, after) < MAX_P_VALUE:
                onsets.append(Onset(change, other_name, after[0], before, len(after), borrowed))
    return max(onsets, key=lambda onset: (bool(onset.taken), onset.change.at), default=None)


def _p_value(project: Project, week: Week, at: datetime, before: int, after: list[datetime]) -> float:
    """The chance that a steady rate would put so few mis-routes before `at`, counting only reviewed weeks."""
    recent_verdicts = verdicts.active(project).filter(start_us__gte=times.to_us(at - EPISODE_GAP))
    earliest = times.to_datetime(recent_verdicts.aggregate(first=Min("start_us"))["first"])
    since = max(times.to_datetime(Week.containing(earliest, week.zone).start_us), at - EPISODE_GAP)
    if since >= at:
        return 1.0
    from scipy.special import bdtr  # slow to import

    # The last mis-route defines the end of the period, so it is not counted.
    share, trials = (at - since) / (after[-1] - since), before + len(after) - 1
    return float(bdtr(before, trials, share))


def _latest_episode(project: Project, week: Week, chosen: str, expected: str) -> list[tuple[datetime, str]]:
    """The time and version of each mis-route in the pair's latest episode, up to the end of the week."""
    misroutes = verdicts.active(project).filter(
        kind__in=MISROUTES, skill=chosen, expected_skill=expected, start_us__lt=week.end_us
    )
    episode: list[tuple[datetime, str]] = []
    for start_us, version in misroutes.order_by("-start_us").values_list("start_us", "version"):
        at = times.to_datetime(start_us)
        if episode and episode[-1][0] - at > EPISODE_GAP:
            break
        episode.append((at, version))
    return episode[::-1]


def _description_changes(skill: Skill) -> Iterator[DescriptionChange]:
    versions = {version.label: version for version in skill.versions.all()}
    changes = [
        DescriptionChange(versions.get(row.replaces), versions[row.version], row.start, row.periods[-1].end)
        for row in history.rollouts(skill)
    ]
    for event in skill.events.filter(action=Action.BASELINE):
        stable = versions[event.release.stable]
        # A baseline of a skill's only version says when SkillOps learned of it, not that it changed.
        if old := skill.versions.filter(id__lt=stable.pk).last():
            changes.append(DescriptionChange(old, stable, event.at))
    return (change for change in changes if change.texts[0] != change.texts[1])
