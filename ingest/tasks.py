"""The periodic tasks of ingest."""

from ingest.process import consumer, remasking, reprocessing
from skillops.core.periodic import periodic

_linger = consumer.Linger()


@periodic(every_s=0.25, exclusive=False)
def consume_queue() -> None:
    consumer.consume(_linger)


@periodic(every_s=1)
def reprocess() -> None:
    reprocessing.work()


@periodic(every_s=15)
def purge_unmasked() -> None:
    remasking.purge_unmasked()
