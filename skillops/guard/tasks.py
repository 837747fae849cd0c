from skillops.core.periodic import periodic
from skillops.guard import scheduler


@periodic(every_s=2)
def guard() -> None:
    scheduler.check_due()
