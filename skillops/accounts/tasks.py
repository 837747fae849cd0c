from skillops.accounts import identities
from skillops.core.periodic import periodic


@periodic(every_s=15)
def recheck_identities() -> None:
    identities.recheck_due()
