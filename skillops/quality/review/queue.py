"""A week's review queue: moved requests, suspects, a random sample, failing cases, and who has each."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from django.db import transaction
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core import times
from skillops.core.errors import NotFound, Unavailable
from skillops.definitions import risk
from skillops.quality.evals import runs
from skillops.quality.evals.models import Case
from skillops.quality.review import moved, onsets, verdicts
from skillops.quality.review.models import CaseVerdict, Verdict
from skillops.quality.suspects import reasons, scans
from skillops.quality.suspects.models import Scan, Suspect, sample_key
from skillops.quality.suspects.weeks import Week
from skillops.registry import skills
from skillops.telemetry.queries import traces

DEFAULT_GROUPS = 50  # groups of near-duplicate suspects in a queue
MAX_GROUPS = 1000
LEASE_DURATION = timedelta(minutes=3)


@dataclass
class ReviewItem:
    """One thing to judge: a moved request, a group of similar suspects, a sampled call or a failing case."""

    key: str
    source: Literal["moved", "suspect", "sample", "case"]
    subject: Suspect | Case  # what is shown: the case, or the first call without a verdict, or the first call
    skill: str  # the skill that the router chose
    waiting: list[Suspect] = field(default_factory=list)  # the calls that have no verdict
    judged: list[Verdict | CaseVerdict] = field(default_factory=list)  # the verdicts given so far
    held_by: str = ""  # the name of another member who has the item open

    @property
    def done(self) -> bool:
        return bool(self.judged) and not self.waiting


@dataclass
class ReviewQueue:
    week: Week
    scan: Scan | None
    items: list[ReviewItem]
    more: int  # how many groups of suspects were left out

    @property
    def done(self) -> int:
        return sum(item.done for item in self.items)

    def item(self, key: str) -> ReviewItem:
        if match := next((item for item in self.items if item.key == key), None):
            return match
        raise NotFound(_("This week's queue has no such item."))

    def item_key_for_batch(self, batch: str) -> str:
        """The key of the item that these verdicts were given on, or ""."""
        return next((item.key for item in self.items for row in item.judged if row.batch == batch), "")

    def next_free(self, start: str = "") -> ReviewItem | None:
        """The first item from the key `start` on, wrapping around, that is neither judged nor leased."""
        first = next((index for index, item in enumerate(self.items) if item.key == start), 0)
        ordered = self.items[first:] + self.items[:first]
        return next((item for item in ordered if not item.done and not item.held_by), None)


def build(
    actor: Actor, week: Week, groups: int = DEFAULT_GROUPS, filters: Mapping[str, str] | None = None
) -> ReviewQueue:
    """The week's queue. Judged items keep their places, so that a reviewer can get to its end.

    With `filters`, it holds only the suspects that have those values. Judging one agent's part of the random
    sample would bias the week's rate, and a case belongs to no agent or server.
    """
    project = actor.project
    scan = scans.latest(project, week.start_us, week.end_us)
    rows = scan.suspects.all() if scan else Suspect.objects.none()
    rows = rows.filter(**filters).exclude(rank=None) if filters else rows
    suspects = list(rows.defer("history", "params", "candidates", "reasons"))
    moved_calls = {call.call_id: call for call in moved.for_week(project, week).filter(**filters or {})}
    of_moved = verdicts.active(project).filter(trace_id__in=[trace_id for trace_id, _span in moved_calls])
    active = (verdicts.active(project, week) | of_moved).defer("history", "params", "candidates")
    by_call = {verdict.call_id: verdict for verdict in active.select_related("by")}

    def item(source: Literal["moved", "suspect", "sample"], name: str, members: list[Suspect]) -> ReviewItem:
        waiting = [call for call in members if call.call_id not in by_call]
        subject = (waiting or members)[0]
        key = hashlib.sha256(f"{week} {name}".encode()).hexdigest()[:16]
        batches = {verdict.batch: verdict for call in members if (verdict := by_call.get(call.call_id))}
        return ReviewItem(f"{source}-{key}", source, subject, subject.skill, waiting, list(batches.values()))

    # A sampled call is in no group: it is judged alone, with no suggestion to bias the mis-route rate.
    grouped: dict[str, list[Suspect]] = defaultdict(list)
    for suspect in suspects:
        if (filters or not suspect.sampled) and suspect.call_id not in moved_calls:
            grouped[suspect.group].append(suspect)
    ranked = [item("suspect", name, members) for name, members in list(grouped.items())[:groups]]
    suspects.sort(key=lambda call: sample_key(*call.call_id))
    sample = [item("sample", " ".join(call.call_id), [call]) for call in suspects if call.sampled]
    items = ranked if filters else _interleave(ranked, sample, _failing_case_items(project))
    # A rollout waits for these. One from last week stays only if it has no verdict from then.
    items[:0] = [
        item("moved", " ".join(call_id), [call])
        for call_id, call in moved_calls.items()
        if call_id not in by_call or times.to_us(by_call[call_id].at) >= week.start_us
    ]
    _mark_leased(actor, items)
    return ReviewQueue(week, scan, items, len(grouped) - len(ranked))


def _failing_case_items(project: Project) -> list[ReviewItem]:
    items = {
        case.pk: ReviewItem(f"case-{case.pk}", "case", case, chosen)
        for case, chosen in runs.failing_cases(project)
    }
    for verdict in verdicts.recent_on_cases(project).select_related("case", "by"):
        case = verdict.case
        items[case.pk] = ReviewItem(f"case-{case.pk}", "case", case, verdict.skill, judged=[verdict])
    return [items[case_id] for case_id in sorted(items)]


def _interleave(ranked: list[ReviewItem], *other_lists: list[ReviewItem]) -> list[ReviewItem]:
    """Spread the other lists among the first groups, so a member who stops early judges some of each."""
    spread_over = max(1, min(len(ranked), DEFAULT_GROUPS))
    positions: list[tuple[float, ReviewItem]] = list(enumerate(ranked))
    for items in other_lists:
        positions += [((index + 0.5) * spread_over / len(items), item) for index, item in enumerate(items)]
    return [item for _position, item in sorted(positions, key=lambda pair: pair[0])]


def _mark_leased(actor: Actor, items: list[ReviewItem]) -> None:
    leases = actor.project.review_leases.filter(until__gt=clock.now()).exclude(user=actor.user)
    holder_by_item = dict(leases.values_list("item", "user__username"))
    for item in items:
        item.held_by = "" if item.done else holder_by_item.get(item.key, "")


def lease(
    *,
    actor: Actor,
    week: Week,
    groups: int = DEFAULT_GROUPS,
    filters: Mapping[str, str] | None = None,
    start: str = "",
) -> ReviewItem | None:
    """Lease the next free item, and end the actor's previous lease. Leasing the same item renews it."""
    actor.require(Right.EDIT)
    queue = build(actor, week, groups, filters)
    with transaction.atomic():
        leases = projects.lock(actor.project).review_leases
        # Someone may have taken an item since the queue was read.
        _mark_leased(actor, queue.items)
        leases.filter(user=actor.user).delete()
        if item := queue.next_free(start):
            leases.create(user=actor.user, item=item.key, until=clock.now() + LEASE_DURATION)
    return item


@dataclass(frozen=True)
class SkillDescription:
    """A skill as the router saw it. An unregistered skill has no risk."""

    skill: str
    version: str = ""
    description: str = ""
    risk: str = ""


@dataclass(frozen=True)
class ItemDetails:
    """Everything that a reviewer is shown about one item."""

    item: ReviewItem
    chosen: SkillDescription | None
    suggested: SkillDescription | None  # for a case, the expected skill
    reasons: list[str]
    others: list[Suspect]  # the group's other calls that the same verdict will cover
    reply: str = ""  # what the agent said instead of calling a skill
    # Edits of the chosen or the suggested skill's description shortly before a suspect.
    changes: list[onsets.DescriptionChange] = field(default_factory=list)


def item_details(project: Project, item: ReviewItem) -> ItemDetails:
    subject = item.subject
    if not isinstance(subject, Suspect):
        chosen = _describe_skill(project, item.skill, clock.now())
        expected = _describe_skill(project, subject.expected_skill, clock.now())
        return ItemDetails(item, chosen, expected, [], [])
    called_at = times.to_datetime(subject.start_us)
    chosen = _describe_skill(project, subject.skill, called_at, subject.version)
    if item.source == "sample":
        return ItemDetails(item, chosen, None, [], [])
    suggested = _describe_skill(project, subject.suggested_skill, called_at)
    similar_calls, reply = item.waiting[1 : verdicts.MAX_CALLS], ""
    with suppress(Unavailable):  # the queue works while ClickHouse is down
        if not subject.skill and (turn := traces.load_summary(project.id, subject.trace_id)):
            reply = turn.reply
    changes = [
        change
        for name, label in ((subject.skill, subject.version), (subject.suggested_skill, ""))
        if (change := onsets.change_before(project, name, called_at, label))
    ]
    return ItemDetails(item, chosen, suggested, reasons.describe(subject), similar_calls, reply, changes)


def _describe_skill(project: Project, name: str, at: datetime, label: str = "") -> SkillDescription | None:
    if not name:
        return None
    shown = onsets.description_shown(project, name, at)
    if not (skill := skills.find(project, name)):
        return SkillDescription(name, label, shown)
    version = skill.versions.filter(label=label).first() or onsets.version_live_at(skill, at)
    level = version.risk if skill.release.risk == risk.Risk.UNRATED else skill.release.risk
    # During a rollout the traffic shows several versions at once, so it leads only with a text of its own.
    registered_texts = (row.behaviour.description.split() for row in skill.versions.all())
    description = shown if shown and shown.split() not in registered_texts else version.behaviour.description
    return SkillDescription(name, version.label, description, level)
