from ingest import drain as draining
from skillops.ticks import tick


@tick
def drain() -> None:
    draining.drain()
