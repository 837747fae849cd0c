from skillops.errors import Unavailable


class TooHeavy(Unavailable):
    """A query passed its own limit of time or memory. Its `__cause__` says which."""
