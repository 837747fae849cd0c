"""Storing, bounding, expiring and erasing the definitions that spans showed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple, TypeVar

from django.db import connection, transaction
from django.db.models import Count, F, QuerySet
from django.db.models.functions import Length

from skillops.accounts.models import Project
from skillops.registry import periods
from skillops.registry.models import Sighting
from skillops.storage.relational import query_batches

# Some descriptions hold a date or a user's name, and differ in every request. So a tool keeps its latest
# sightings and those that lasted longest, which such a flood cannot push out.
KEEP_LATEST, KEEP_LONGEST = 40, 60
MAX_PER_PROJECT = 20_000
MAX_PERIODS_LENGTH = 100 * periods.MAX_PERIODS  # characters, or about three times what shortening leaves


class NewSighting(NamedTuple):
    """The columns of a `Sighting`. The first five identify it."""

    tool: str
    server: str
    environment: str
    digest: str
    offered: bool
    description: str | None
    parameters: str | None
    first_us: int
    last_us: int
    first_trace: str
    last_trace: str
    periods: str


Row = TypeVar("Row", Sighting, NewSighting)

# Django's upsert can only overwrite a column. This one widens the range, so its order does not matter.
_UPSERT = f"""
    INSERT INTO {Sighting._meta.db_table} AS stored (project_id, {", ".join(NewSighting._fields)})
    VALUES (%s{", %s" * len(NewSighting._fields)})
    ON CONFLICT (project_id, tool, server, environment, digest, offered) DO UPDATE SET
        first_us = CASE WHEN excluded.first_us < stored.first_us
            THEN excluded.first_us ELSE stored.first_us END,
        first_trace = CASE WHEN excluded.first_us < stored.first_us
            THEN excluded.first_trace ELSE stored.first_trace END,
        last_us = CASE WHEN excluded.last_us > stored.last_us THEN excluded.last_us ELSE stored.last_us END,
        last_trace = CASE WHEN excluded.last_us > stored.last_us
            THEN excluded.last_trace ELSE stored.last_trace END,
        periods = stored.periods || excluded.periods
"""


def trace_hash(trace_id: str) -> str:
    return blake2b(trace_id.encode(), digest_size=8).hexdigest()


def store(project_id: int, sightings: Iterable[NewSighting]) -> None:
    """Add or widen these sightings. Safe to repeat, and to run in several workers."""
    by_tool = defaultdict(list)
    for sighting in sightings:
        by_tool[sighting.tool, sighting.server].append(sighting)
    if not (kept := [row for rows in by_tool.values() for row in _worth_keeping(rows)][:MAX_PER_PROJECT]):
        return
    with transaction.atomic(), connection.cursor() as cursor:
        # Every worker locks rows in the same order, so that none deadlock.
        cursor.executemany(_UPSERT, [(project_id, *row) for row in sorted(kept, key=lambda row: row[:5])])
    rows = Sighting.objects.filter(project=project_id)
    _trim(rows)
    _shorten_periods(rows, since_us=min(row.last_us for row in kept))


def _trim(rows: QuerySet[Sighting]) -> None:
    counts = rows.values_list("tool", "server").annotate(Count("id"))
    for tool, server, count in counts:
        if count > KEEP_LATEST + KEEP_LONGEST:
            of_tool = list(rows.filter(tool=tool, server=server).only("first_us", "last_us"))
            _delete({row.pk for row in of_tool} - {row.pk for row in _worth_keeping(of_tool)})
    if sum(count for _, _, count in counts) > MAX_PER_PROJECT:
        _delete(list(rows.order_by("-last_us").values_list("pk", flat=True)[MAX_PER_PROJECT:]))


def _shorten_periods(rows: QuerySet[Sighting], since_us: int) -> None:
    too_long = rows.alias(length=Length("periods")).filter(
        last_us__gte=since_us, length__gt=MAX_PERIODS_LENGTH
    )
    for row in too_long.only("tool", "environment", "digest", "periods"):
        rivals = rows.filter(tool=row.tool, environment=row.environment).exclude(digest=row.digest)
        texts = rivals.values_list("periods", flat=True)
        turns = [turn for text in texts for turn in periods.turns(periods.from_text(text))]
        shorter = periods.to_text(periods.shortened(periods.from_text(row.periods), turns))
        rows.filter(pk=row.pk, periods=row.periods).update(periods=shorter)  # unless a worker has added some


def _worth_keeping(rows: Sequence[Row]) -> list[Row]:
    latest_first = sorted(rows, key=lambda row: -row.last_us)
    longest_first = sorted(latest_first[KEEP_LATEST:], key=lambda row: row.first_us - row.last_us)
    return latest_first[:KEEP_LATEST] + longest_first[:KEEP_LONGEST]


def _delete(ids: Collection[int]) -> None:
    for some_ids in query_batches(list(ids)):
        Sighting.objects.filter(pk__in=some_ids).delete()


def expire(project: Project, before_us: int) -> None:
    """Delete the definitions that only expired traces showed."""
    project.sightings.filter(last_us__lt=before_us).delete()
    # An erasure cannot tell whose an expired trace was.
    project.sightings.filter(first_us__lt=before_us).update(first_trace=F("last_trace"))


def erase(project: Project, trace_ids: Iterable[str]) -> None:
    """Delete the definitions that only these traces are known to have shown, since they may name the user."""
    for hashes in query_batches([trace_hash(trace_id) for trace_id in trace_ids]):
        first_erased = project.sightings.filter(first_trace__in=hashes)
        first_erased.update(first_trace=F("last_trace"))
        project.sightings.filter(last_trace__in=hashes).update(last_trace=F("first_trace"))
        first_erased.delete()  # both of their traces were erased
