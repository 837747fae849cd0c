from skillops.errors import Unavailable


class TooHeavy(Unavailable):
    """A query passed its own limit of time or memory. Its `__cause__` says which."""


class NoKeeper(Unavailable):
    """The server is configured with neither ClickHouse Keeper nor ZooKeeper."""
