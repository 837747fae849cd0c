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
from skillops.registry import history, observed, skills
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
    skill: str
    # Labels of versions or, for an observed change, digests of definitions. `old` is None for a new skill.
    old: str | None
    new: str
    texts: tuple[str, str]
    at: datetime  # when the new text first reached an end user
    until: datetime | None = None  # when it was rolled back or replaced
    observed: bool = False  # only the traffic shows it, and no release

    @property
    def diff(self) -> diff.Diff:
        old, new = self.texts
        return diff.compare(Behaviour(description=old), Behaviour(description=new))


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
        return self.change.skill

    @property
    def diff(self) -> diff.Diff:
        return self.change.diff


def find(project: Project, week: Week, chosen: str, expected: str) -> Onset | None:
    """The change that best explains why `chosen` was called instead of `expected`, if any does.

    A change that borrowed the other skill's words is preferred, and then the latest change.
    """
    episode = _latest_episode(project, week, chosen, expected)
    onsets = []
    for name, other_name in ((chosen, expected), (expected, chosen)):
        neighbour = skills.find(project, other_name)
        for change in _description_changes(project, name):
            neighbour_is_older = neighbour and neighbour.created_at < change.at - SAME_RELEASE_WITHIN
            # A new skill explains only the calls that it took from an older skill, or from no skill.
            if not change.old and not (name == chosen and (neighbour_is_older or not other_name)):
                continue
            # During a partial rollout, calls that ran the old version do not count against the new version.
            old_version = change.old if name == chosen else None
            after = [at for at, version in episode if at >= change.at and version != old_version]
            before = sum(at < change.at for at, _version in episode)
            if not after or after[0] > change.at + MAX_DELAY or (change.until and after[0] > change.until):
                continue
            if before > max(MAX_EARLIER_SHARE * len(after), 1 if len(after) > 1 else 0):  # it began earlier
                continue
            other_text = description_shown(project, other_name, change.at) or (
                version_live_at(neighbour, change.at).behaviour.description if neighbour else ""
            )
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


def description_shown(project: Project, name: str, moment: datetime) -> str:
    """The description that the traffic shows for a skill at `moment`, or "" if it shows none."""
    definition = observed.shown_at(observed.production_history(project.pk, name), moment)
    return (definition.content.description or "") if definition else ""


def change_before(project: Project, name: str, moment: datetime, label: str = "") -> DescriptionChange | None:
    """The latest edit of the description shortly before a call, if that call's router could have seen it."""
    recent = (
        change
        for change in _description_changes(project, name)
        if change.old not in (None, label)
        and change.at <= moment <= min(change.at + MAX_DELAY, change.until or moment)
    )
    return max(recent, key=lambda change: change.at, default=None)


def _description_changes(project: Project, name: str) -> list[DescriptionChange]:
    skill = skills.find(project, name)
    released = list(_released_changes(skill)) if skill else []
    return released + [
        change
        for change in _observed_changes(project, name)
        # The traffic shows a release's change too, and the release knows more about it.
        if not any(
            other.old
            and other.texts[1].split() == change.texts[1].split()
            and other.at <= change.at + SAME_RELEASE_WITHIN
            for other in released
        )
    ]


def _observed_changes(project: Project, name: str) -> Iterator[DescriptionChange]:
    definitions = observed.production_history(project.pk, name)
    for new in observed.with_returns(definitions):
        if (old := new.previous) and new.changes_description:
            texts = old.content.description or "", new.content.description or ""
            # The new text ended only if another was shown after it.
            last_seen = max(each.last_seen for each in definitions if each.content.text == new.content.text)
            was_replaced = any(each.last_seen > last_seen + observed.CALL_DELAY for each in definitions)
            until = last_seen + observed.CALL_DELAY if was_replaced else None
            yield DescriptionChange(name, old.digest, new.digest, texts, new.first_seen, until, observed=True)


def _released_changes(skill: Skill) -> Iterator[DescriptionChange]:
    def change(
        old: Version | None, new: Version, at: datetime, until: datetime | None = None
    ) -> DescriptionChange:
        texts = old.behaviour.description if old else "", new.behaviour.description
        return DescriptionChange(skill.name, old.label if old else None, new.label, texts, at, until)

    versions = {version.label: version for version in skill.versions.all()}
    changes = [
        change(versions.get(row.replaces), versions[row.version], row.start, row.periods[-1].end)
        for row in history.rollouts(skill)
    ]
    for event in skill.events.filter(action=Action.BASELINE):
        stable = versions[event.release.stable]
        # A baseline of a skill's only version says when SkillOps learned of it, not that it changed.
        if old := skill.versions.filter(id__lt=stable.pk).last():
            changes.append(change(old, stable, event.at))
    return (each for each in changes if each.texts[0] != each.texts[1])
