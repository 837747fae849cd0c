"""From folders to handlers that are ready to run. `skillops_sdk.runtime` holds the public names."""
