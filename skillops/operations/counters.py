"""Counts of requests, rejections and discards, kept in memory and added to the database every few seconds.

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
from skillops.operations.models import Discards, Reason, Rejections, Signal, Tally

logger = logging.getLogger(__name__)

FLUSH_EVERY_S = 3
HISTORY_HOURS = 7 * 24  # how long rejections and discards are kept
MAX_DISCARD_NAMES = 50  # in one project and hour; any more count as unnamed
NO_PROJECT = 0

TotalKey = tuple[str, int, str]  # a counter's name, a project id and the label values
# A project, an hour, and what is counted: a rejection's reason, or a discard's signal and name.
HourlyKey = tuple[int, int, tuple[str, ...]]
Examples = dict[HourlyKey, tuple[int, str]]  # the latest one's time and example

_lock = threading.Lock()
_totals: Counter[TotalKey] = Counter()
_hourly: Counter[HourlyKey] = Counter()
_examples: Examples = {}
_discard_names: dict[tuple[int, int], set[str]] = {}  # by project and hour


def add(name: str, amount: int, *labels: object, project_id: int = NO_PROJECT) -> None:
    """Each label must have few possible values, since every combination becomes a permanent row."""
    key = (name, project_id, " ".join(map(str, labels)))
    with _lock:
        _totals[key] += amount


def add_rejection(project_id: int, reason: Reason, amount: int, example: str) -> None:
    """Add to the total for Prometheus, and to the hour's count and example for the project's status page."""
    add(f"rejected_{reason.unit}", amount, reason.value, project_id=project_id)  # "spans" or "requests"
    if project_id != NO_PROJECT:
        _add_hourly(project_id, (reason.value,), amount, example)


def add_discard(project_id: int, signal: Signal, name: str, amount: int, example: str) -> None:
    """Add to the hour's count and example for the project's set-up page."""
    hour = times.now_us() // times.HOUR
    with _lock:
        if (names := _discard_names.get((project_id, hour))) is None:
            for key in [key for key in _discard_names if key[1] < hour]:
                del _discard_names[key]
            names = _discard_names[project_id, hour] = set()
        if len(names) < MAX_DISCARD_NAMES:
            names.add(name)
    _add_hourly(project_id, (signal.value, name if name in names else ""), amount, example)


def _add_hourly(project_id: int, subject: tuple[str, ...], amount: int, example: str) -> None:
    now = times.now_us()
    key = (project_id, now // times.HOUR, subject)
    # A database refuses NUL and lone surrogates, and one such example would block every count.
    printable = "".join(character if character.isprintable() else " " for character in example[:300])
    with _lock:
        _hourly[key] += amount
        _examples[key] = (now, printable)


def flush() -> None:
    """Add the counts to the database. If that fails, they are kept for the next flush."""
    with _lock:
        totals, hourly, examples = _totals.copy(), _hourly.copy(), _examples.copy()
        for counts in (_totals, _hourly, _examples):
            counts.clear()
    if not totals and not hourly:
        return
    try:
        # Both functions write their rows in sorted order, so that two processes cannot deadlock.
        with transaction.atomic():
            _store_totals(totals)
            if hourly:
                _store_hourly(hourly, examples)
    except Error as error:
        logger.debug("Counts are waiting for the database: %s", error)
        with _lock:
            _totals.update(totals)
            _hourly.update(hourly)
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


def _store_hourly(hourly: Counter[HourlyKey], examples: Examples) -> None:
    project_ids = set(Project.objects.values_list("id", flat=True))
    for (project_id, hour, subject), amount in sorted(hourly.items()):
        if project_id in project_ids:
            is_discard = subject[0] in Signal.values
            rows: Any = (Discards if is_discard else Rejections).objects
            key = dict(zip(("signal", "name") if is_discard else ("reason",), subject, strict=True))
            row, created = rows.get_or_create(project_id=project_id, hour=hour, **key)
            last_us, example = examples[project_id, hour, subject]
            rows.filter(pk=row.pk).update(total=F("total") + amount, last_us=last_us, example=example)
            if created:
                rows.filter(project_id=project_id, hour__lte=hour - HISTORY_HOURS).delete()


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


def recent_discards(project_id: int) -> list[Discards]:
    """The latest row of each kind, with the last week's total, and the largest first."""
    first_hour = times.now_us() // times.HOUR - HISTORY_HOURS + 1
    latest: dict[tuple[str, str], Discards] = {}
    for row in Discards.objects.filter(project_id=project_id, hour__gte=first_hour).order_by("-hour"):
        if (summary := latest.setdefault((row.signal, row.name), row)) is not row:
            summary.total += row.total
    return sorted(latest.values(), key=lambda row: (-row.total, row.signal, row.name))
