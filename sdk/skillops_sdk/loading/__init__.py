"""Loading skills from folders into handlers that can run. The public names are in `skillops_sdk.runtime`."""


class LoadError(Exception):
    """A skill or its source cannot be loaded. The message says why."""
