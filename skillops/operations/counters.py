"""Counts of requests and rejected spans, kept in memory and added to the database every few seconds.

A request therefore never waits for a count or fails because of one. A killed process loses its last counts.
"""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import Error, connection, transaction
from django.db.models import F

from skillops.accounts.models import Project
from skillops.core import times
from skillops.operations.models import Reason, Rejections, Tally

logger = logging.getLogger(__name__)

FLUSH_EVERY_S = 3
HISTORY_HOURS = 7 * 24  # how long rejections are kept
NO_PROJECT = 0

TotalKey = tuple[str, int, str]  # a counter's name, a project id and the label values
RejectionKey = tuple[int, int, str]  # a project, an hour and a reason
Examples = dict[RejectionKey, tuple[int, str]]  # the latest rejection's time and message

_lock = threading.Lock()
_totals: Counter[TotalKey] = Counter()
_rejections: Counter[RejectionKey] = Counter()
_examples: Examples = {}


def add(name: str, amount: int, *labels: object, project_id: int = NO_PROJECT) -> None:
    """Each label must have few possible values, since every combination becomes a permanent row."""
    key = (name, project_id, " ".join(map(str, labels)))
    with _lock:
        _totals[key] += amount


def add_rejection(project_id: int, reason: Reason, amount: int, example: str) -> None:
    """Add to the total for Prometheus, and to the hour's count and example for the project's status page."""
    add(f"rejected_{reason.unit}", amount, reason.value, project_id=project_id)  # "spans" or "requests"
    if project_id != NO_PROJECT:
        now = times.now_us()
        key = (project_id, now // times.HOUR, reason.value)
        # A database refuses NUL and lone surrogates, and one such example would block every count.
        printable = "".join(character if character.isprintable() else " " for character in example[:300])
        with _lock:
            _rejections[key] += amount
            _examples[key] = (now, printable)


def flush() -> None:
    """Add the counts to the database. If that fails, they are kept for the next flush."""
    with _lock:
        totals, rejections, examples = _totals.copy(), _rejections.copy(), _examples.copy()
        for counts in (_totals, _rejections, _examples):
            counts.clear()
    if not totals and not rejections:
        return
    try:
        # Both functions write their rows in sorted order, so that two processes cannot deadlock.
        with transaction.atomic():
            _store_totals(totals)
            if rejections:
                _store_rejections(rejections, examples)
    except Error as error:
        logger.debug("Counts are waiting for the database: %s", error)
        with _lock:
            _totals.update(totals)
            _rejections.update(rejections)
            _examples.update(examples | _examples)


@contextmanager
def flushing() -> Iterator[None]:
    """Flush in the background for as long as a web process serves, and once more at its end."""
    stop_event = threading.Event()

    def flush_repeatedly() -> None:
        while not stop_event.wait(FLUSH_EVERY_S):
            flush()
            connection.close_if_unusable_or_obsolete()

    threading.Thread(target=flush_repeatedly, name="counters", daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
        flush()


def _store_totals(totals: Counter[TotalKey]) -> None:
    """A `Tally` is a counter's row. Its `project_number` is a project's id, or NO_PROJECT."""
    for (name, project_id, labels), amount in sorted(totals.items()):
        key: dict[str, Any] = {"name": name, "project_number": project_id, "labels": labels}
        while not Tally.objects.filter(**key).update(total=F("total") + amount):
            Tally.objects.get_or_create(**key)


def _store_rejections(rejections: Counter[RejectionKey], examples: Examples) -> None:
    project_ids = set(Project.objects.values_list("id", flat=True))
    for (project_id, hour, reason), amount in sorted(rejections.items()):
        if project_id in project_ids:
            row, created = Rejections.objects.get_or_create(project_id=project_id, hour=hour, reason=reason)
            last_us, example = examples[project_id, hour, reason]
            changes = {"total": F("total") + amount, "last_us": last_us, "example": example}
            Rejections.objects.filter(pk=row.pk).update(**changes)
            if created:
                Rejections.objects.filter(project_id=project_id, hour__lte=hour - HISTORY_HOURS).delete()


@dataclass
class RejectionSummary:
    reason: Reason
    last_us: int  # the time of the latest rejection, which `example` describes
    example: str
    last_day: int = 0  # this and `last_week` are counts of rejections
    last_week: int = 0


def recent_rejections(project_id: int) -> list[RejectionSummary]:
    """A project's rejections by reason, the latest first. A day is this hour and the 23 before it."""
    current_hour = times.now_us() // times.HOUR
    rows = Rejections.objects.filter(project_id=project_id, hour__gt=current_hour - HISTORY_HOURS)
    summaries: dict[str, RejectionSummary] = {}
    for row in rows.order_by("-last_us"):
        new_summary = RejectionSummary(Reason(row.reason), row.last_us, row.example)
        summary = summaries.setdefault(row.reason, new_summary)
        summary.last_week += row.total
        summary.last_day += row.total if row.hour > current_hour - 24 else 0
    return list(summaries.values())
