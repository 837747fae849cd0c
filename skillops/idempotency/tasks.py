from skillops.core.periodic import periodic
from skillops.idempotency import claims


@periodic(every_s=60)
def expire() -> None:
    claims.expire()
