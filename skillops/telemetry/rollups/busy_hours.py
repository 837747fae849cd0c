"""Tracks the busy hours: those with so many spans that they are also rolled up by the minute.

Reading all of such an hour's calls for every rebuild, and for every period that ends in it, would take
seconds. A quiet hour would gain nothing, since it has about as many cells by the minute as it has calls.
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

    A newly busy hour is recorded before its minutes are read. So a worker that does not find it here wrote
    its calls early enough for that read, and one that does find it keeps its own minutes up to date.
    """
    sql = f"SELECT hour, max(complete) FROM {BUSY_HOURS_TABLE} WHERE {_IN_HOURS} GROUP BY hour"
    known = {hour: bool(done) for hour, done in client.select(project_id, sql, {"hours": list(hours)})}
    if others := [hour for hour in hours if hour not in known]:
        sql = f"SELECT hour FROM spans WHERE {_IN_HOURS} GROUP BY hour HAVING count() >= {MIN_SPANS}"
        newly_busy = client.select(project_id, sql, {"hours": others})
        record(project_id, [hour for (hour,) in newly_busy], complete=False)
        known |= {hour: False for (hour,) in newly_busy}
    return known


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
