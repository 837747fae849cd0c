"""A week's queue: groups of suspects, the random sample and the failing cases, and who has which open."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from django.db import transaction
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import NotFound
from skillops.evals import runs
from skillops.evals.models import Case
from skillops.review import verdicts
from skillops.review.models import CaseVerdict, Verdict
from skillops.suspects import scans
from skillops.suspects.models import Scan, Suspect
from skillops.suspects.sample import place
from skillops.suspects.weeks import Week

GROUPS = 50
MAX_GROUPS = 1000
LEASE = timedelta(minutes=3)


@dataclass
class Item:
    key: str
    source: Literal["suspect", "sample", "case"]
    subject: Suspect | Case  # the first call that has no verdict, else the first
    skill: str  # as chosen
    waiting: list[Suspect] = field(default_factory=list)  # the calls that have no verdict
    judged: list[Verdict | CaseVerdict] = field(default_factory=list)
    held_by: str = ""  # another reviewer

    @property
    def done(self) -> bool:
        return bool(self.judged) and not self.waiting


@dataclass
class Queue:
    week: Week
    scan: Scan | None
    items: list[Item]
    more: int  # groups beyond those asked for

    @property
    def done(self) -> int:
        return sum(item.done for item in self.items)

    def item(self, key: str) -> Item:
        if found := next((item for item in self.items if item.key == key), None):
            return found
        raise NotFound(_("This week's queue has no such item."))

    def judged_in(self, batch: str) -> str:
        """The key of the item that has this verdict, if any."""
        return next((item.key for item in self.items for one in item.judged if one.batch == batch), "")

    def next_free(self, start: str = "") -> Item | None:
        """The first at or after `start` that needs a verdict and is nobody else's, going round."""
        first = next((index for index, item in enumerate(self.items) if item.key == start), 0)
        ordered = self.items[first:] + self.items[:first]
        return next((item for item in ordered if not item.done and not item.held_by), None)


def of(actor: Actor, week: Week, groups: int = GROUPS) -> Queue:
    """Judged items keep their places, so that the queue has an end."""
    project = actor.project
    scan = scans.latest(project, week.start_us, week.end_us)
    suspects = list(scan.suspects.defer("history", "params", "candidates", "reasons")) if scan else []
    given = verdicts.standing(project, week).defer("history", "params", "candidates").select_related("by")
    judged = {(one.trace_id, one.span_id): one for one in given}

    def item(source: Literal["suspect", "sample"], name: str, members: list[Suspect]) -> Item:
        found = [judged.get((one.trace_id, one.span_id)) for one in members]
        waiting = [one for one, verdict in zip(members, found, strict=True) if verdict is None]
        first = (waiting or members)[0]
        key = hashlib.sha256(f"{week} {name}".encode()).hexdigest()[:16]
        batches = {verdict.batch: verdict for verdict in found if verdict}
        return Item(f"{source}-{key}", source, first, first.skill, waiting, list(batches.values()))

    # A sampled call is in no group: it is read alone, without the suggestion.
    grouped: dict[str, list[Suspect]] = defaultdict(list)
    for one in suspects:
        if not one.sampled:
            grouped[one.group].append(one)
    ranked = [item("suspect", name, members) for name, members in list(grouped.items())[:groups]]
    sample = [
        item("sample", f"{one.trace_id} {one.span_id}", [one])
        for one in sorted(suspects, key=lambda one: place(one.trace_id, one.span_id))
        if one.sampled
    ]
    items = _mixed(ranked, sample, _failing(project))
    _mark_held(actor, items)
    return Queue(week, scan, items, len(grouped) - len(ranked))


def _failing(project: Project) -> list[Item]:
    found = {
        case.pk: Item(f"case-{case.pk}", "case", case, chosen) for case, chosen in runs.failing_cases(project)
    }
    for one in verdicts.on_cases(project).select_related("case", "by"):
        found[one.case_id] = Item(f"case-{one.case_id}", "case", one.case, one.skill, judged=[one])
    return [found[case_id] for case_id in sorted(found)]


def _mixed(ranked: list[Item], *others: list[Item]) -> list[Item]:
    """Spread evenly among the first groups, so that whoever stops early has judged some of each."""
    span = max(1, min(len(ranked), GROUPS))
    places: list[tuple[float, Item]] = list(enumerate(ranked))
    for items in others:
        places += [((index + 0.5) * span / len(items), item) for index, item in enumerate(items)]
    return [item for _place, item in sorted(places, key=lambda pair: pair[0])]


def _mark_held(actor: Actor, items: list[Item]) -> None:
    leases = actor.project.review_leases.filter(until__gt=clock.now()).exclude(user=actor.user)
    held = dict(leases.values_list("item", "user__username"))
    for item in items:
        item.held_by = "" if item.done else held.get(item.key, "")


def lease(*, actor: Actor, week: Week, groups: int = GROUPS, start: str = "") -> Item | None:
    """Take the next free item, and let go of the one held before. Taking it again renews the lease."""
    actor.require(Right.EDIT)
    queue = of(actor, week, groups)
    with transaction.atomic():
        leases = projects.lock(actor.project).review_leases
        # Someone may have taken an item since the queue was read.
        _mark_held(actor, queue.items)
        leases.filter(user=actor.user).delete()
        if found := queue.next_free(start):
            leases.create(user=actor.user, item=found.key, until=clock.now() + LEASE)
    return found
