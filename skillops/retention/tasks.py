from skillops.core.periodic import periodic
from skillops.retention import erasure_steps, expiry_steps


@periodic(every_s=1)
def sweep() -> None:
    """Run erasure and expiry in one task, so that no hour is frozen while an erasure is changing it."""
    try:
        erasure_steps.run_due()
    finally:
        expiry_steps.run_due()
