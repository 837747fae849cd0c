"""The error of loading."""


class LoadError(Exception):
    """A skill or its source cannot be loaded. The message says why."""
