from ingest import drain as draining
from ingest import resettling
from skillops.ticks import shared_tick, tick


@shared_tick
def drain() -> None:
    draining.drain()


@tick
def resettle() -> None:
    resettling.work()
