"""ClickHouse errors that callers treat differently from a plain outage."""

from skillops.core.errors import Unavailable


class QueryTooHeavy(Unavailable):
    """A query exceeded its time or memory limit. Its `__cause__` says which."""

    is_outage = False  # the same query would be as heavy later


class NoKeeper(Unavailable):
    """The server is configured with neither ClickHouse Keeper nor ZooKeeper."""
