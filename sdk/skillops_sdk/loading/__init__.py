"""Loading skills from folders into handlers that can run. The public names are in `skillops_sdk.runtime`."""
