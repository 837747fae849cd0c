from ingest.process import consumer, remasking, reprocessing
from skillops.ticks import shared_tick, tick

_pace = consumer.Linger()


@shared_tick
def drain() -> None:
    consumer.consume(_pace)


@tick
def resettle() -> None:
    reprocessing.work()


@tick
def purge_unmasked() -> None:
    remasking.purge_unmasked()
