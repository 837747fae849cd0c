from skillops.core.periodic import periodic
from skillops.registry import drift_alerts


@periodic(every_s=15)
def announce_drift() -> None:
    drift_alerts.announce_new()
