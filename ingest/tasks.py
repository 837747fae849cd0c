from ingest import drain as draining
from ingest import resettling
from skillops.ticks import tick


@tick
def drain() -> None:
    draining.drain()


@tick
def resettle() -> None:
    resettling.work()
