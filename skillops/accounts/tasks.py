from skillops.accounts import identities
from skillops.ticks import tick


@tick
def recheck_identities() -> None:
    identities.recheck_due()
