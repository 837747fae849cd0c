"""Tracks the busy hours: those with so many spans that they are also rolled up by the minute.

Reading all of such an hour's calls for every rebuild, and for every period that ends in it, would take
seconds. A quiet hour would gain nothing: its minute rollups would be about as large as its calls.
"""

import time
from collections.abc import Collection
from functools import lru_cache

from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.tables import BUSY_HOURS_TABLE

MIN_SPANS = 250_000
CACHE_S = 5
_IN_HOURS = "project = %(project)s AND hour IN %(hours)s"


def detect(project_id: int, hours: Collection[int]) -> dict[int, bool]:
    """Return the busy ones among `hours`, each with whether all its minutes have been built once.

    A newly busy hour is recorded before its minutes are read. So no call is missed: a worker that finds the
    hour recorded rebuilds its own minutes, and any other worker wrote its calls in time for that read.
    """
    sql = f"SELECT hour, max(complete) FROM {BUSY_HOURS_TABLE} WHERE {_IN_HOURS} GROUP BY hour"
    is_complete = {hour: bool(flag) for hour, flag in client.select(project_id, sql, {"hours": list(hours)})}
    if unrecorded_hours := [hour for hour in hours if hour not in is_complete]:
        sql = f"SELECT hour FROM spans WHERE {_IN_HOURS} GROUP BY hour HAVING count() >= {MIN_SPANS}"
        newly_busy = client.select(project_id, sql, {"hours": unrecorded_hours})
        record(project_id, [hour for (hour,) in newly_busy], complete=False)
        is_complete |= {hour: False for (hour,) in newly_busy}
    return is_complete


def record(project_id: int, hours: Collection[int], *, complete: bool) -> None:
    if hours:
        columns = [list(hours), [int(complete)] * len(hours)]
        client.insert(project_id, BUSY_HOURS_TABLE, ["hour", "complete"], columns)


def recorded(project_id: int, *, complete: bool = False) -> frozenset[int]:
    sql = f"SELECT hour FROM {BUSY_HOURS_TABLE} WHERE project = %(project)s AND complete >= {complete:d}"
    return frozenset(hour for (hour,) in client.select(project_id, sql))


def with_minutes(project_id: int) -> frozenset[int]:
    """The hours whose minutes are all built. A stale answer only makes a query slower, so it is cached."""
    return _cached_with_minutes(project_id, time.monotonic() // CACHE_S)


@lru_cache(64)
def _cached_with_minutes(project_id: int, cache_period: float) -> frozenset[int]:
    return recorded(project_id, complete=True)
