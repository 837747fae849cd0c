from django.db import OperationalError

from skillops.core.errors import Unavailable


class QueryTooHeavy(Unavailable):
    """A query passed its own limit of time or memory. Its `__cause__` says which."""


class NoKeeper(Unavailable):
    """The server is configured with neither ClickHouse Keeper nor ZooKeeper."""


def is_outage(error: Exception) -> bool:
    """Whether waiting will help. A query that is too heavy would never get lighter."""
    return isinstance(error, Unavailable | OperationalError) and not isinstance(error, QueryTooHeavy)
