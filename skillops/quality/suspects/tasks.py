import time

from skillops.core.periodic import periodic
from skillops.quality.suspects import scans

SCHEDULE_EVERY_S = 600

# Not at once, so that a server which has just started first catches up with its queue.
_schedule_at = time.monotonic() + SCHEDULE_EVERY_S


@periodic(every_s=1)
def scan() -> None:
    global _schedule_at
    if time.monotonic() >= _schedule_at:
        _schedule_at = time.monotonic() + SCHEDULE_EVERY_S
        scans.schedule_weekly()
    scans.run_due(scans.run_in_subprocess)
