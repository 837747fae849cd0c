"""Counting in memory, and adding the counts to the database every few seconds.

So a request never waits for a count or fails by one, and a killed process loses its last seconds of them.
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
KEPT_HOURS = 7 * 24
NO_PROJECT = 0

Key = tuple[str, int, str]  # a name, a project and labels
Hour = tuple[int, int, str]  # a project, an hour and a reason

_lock = threading.Lock()
_totals: Counter[Key] = Counter()
_rejections: Counter[Hour] = Counter()
_examples: dict[Hour, tuple[int, str]] = {}


def add(name: str, amount: int, *labels: object, project_id: int = NO_PROJECT) -> None:
    """Each label must come from a short list, as every combination is a row for ever."""
    key = (name, project_id, " ".join(map(str, labels)))
    with _lock:
        _totals[key] += amount


def add_rejection(project_id: int, reason: Reason, amount: int, example: str) -> None:
    add(f"rejected_{reason.unit}", amount, reason.value, project_id=project_id)
    if project_id != NO_PROJECT:
        now = times.now_us()
        hour = (project_id, now // times.HOUR, reason.value)
        # A database refuses NUL and lone surrogates, and one such example would block every count.
        printable = "".join(letter if letter.isprintable() else " " for letter in example[:300])
        with _lock:
            _rejections[hour] += amount
            _examples[hour] = (now, printable)


def flush() -> None:
    """If the database fails, the counts wait for the next time."""
    with _lock:
        totals, rejections, examples = _totals.copy(), _rejections.copy(), _examples.copy()
        for taken in (_totals, _rejections, _examples):
            taken.clear()
    if not totals and not rejections:
        return
    try:
        # In sorted order, so that two processes cannot each hold a row that the other wants.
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
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(FLUSH_EVERY_S):
            flush()
            connection.close_if_unusable_or_obsolete()

    threading.Thread(target=repeat, name="tallies", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        flush()


def _store_totals(totals: Counter[Key]) -> None:
    for (name, project_id, labels), amount in sorted(totals.items()):
        key: dict[str, Any] = {"name": name, "project_number": project_id, "labels": labels}
        while not Tally.objects.filter(**key).update(total=F("total") + amount):
            Tally.objects.get_or_create(**key)


def _store_rejections(rejections: Counter[Hour], examples: dict[Hour, tuple[int, str]]) -> None:
    present = set(Project.objects.values_list("id", flat=True))
    for (project_id, hour, reason), amount in sorted(rejections.items()):
        if project_id in present:
            row, new = Rejections.objects.get_or_create(project_id=project_id, hour=hour, reason=reason)
            last_us, example = examples[project_id, hour, reason]
            changes = {"total": F("total") + amount, "last_us": last_us, "example": example}
            Rejections.objects.filter(pk=row.pk).update(**changes)
            if new:
                Rejections.objects.filter(project_id=project_id, hour__lte=hour - KEPT_HOURS).delete()


@dataclass
class RejectionSummary:
    reason: Reason
    last_us: int
    example: str
    last_day: int = 0
    last_week: int = 0


def recent_rejections(project_id: int) -> list[RejectionSummary]:
    """The latest first. A day is this hour and the 23 before it."""
    hour = times.now_us() // times.HOUR
    rows = Rejections.objects.filter(project_id=project_id, hour__gt=hour - KEPT_HOURS)
    found: dict[str, RejectionSummary] = {}
    for row in rows.order_by("-last_us"):
        one = found.setdefault(row.reason, RejectionSummary(Reason(row.reason), row.last_us, row.example))
        one.last_week += row.total
        one.last_day += row.total if row.hour > hour - 24 else 0
    return list(found.values())
