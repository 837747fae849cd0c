from skillops.lifetime import erasing, expiring
from skillops.ticks import tick


@tick
def sweep() -> None:
    """One task for both, so that no hour is frozen while an erasure is taking its share out."""
    try:
        erasing.work()
    finally:
        expiring.work()
