from skillops.guard import looking
from skillops.ticks import tick


@tick
def guard() -> None:
    looking.check_due()
