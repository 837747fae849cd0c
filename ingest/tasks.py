from ingest.process import consumer, remasking, reprocessing
from skillops.core.periodic import periodic

_pace = consumer.Linger()


@periodic(every_s=0.25, exclusive=False)
def drain() -> None:
    consumer.consume(_pace)


@periodic(every_s=1)
def resettle() -> None:
    reprocessing.work()


@periodic(every_s=15)
def purge_unmasked() -> None:
    remasking.purge_unmasked()
