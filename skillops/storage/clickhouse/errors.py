"""ClickHouse errors that callers treat differently from a plain outage."""

from django.db import OperationalError

from skillops.core.errors import Unavailable


class QueryTooHeavy(Unavailable):
    """A query exceeded its time or memory limit. Its `__cause__` says which."""


class NoKeeper(Unavailable):
    """The server is configured with neither ClickHouse Keeper nor ZooKeeper."""


def is_outage(error: Exception) -> bool:
    """Whether a database is down, so that a retry may succeed. A query that is too heavy would fail again."""
    return isinstance(error, Unavailable | OperationalError) and not isinstance(error, QueryTooHeavy)
