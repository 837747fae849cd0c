from skillops.guard import scheduler
from skillops.ticks import tick


@tick
def guard() -> None:
    scheduler.check_due()
