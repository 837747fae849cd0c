import time

from skillops.core.periodic import periodic
from skillops.quality.suspects import scans

SCHEDULE_EVERY_S = 600

# The first scheduling waits, so that a server which has just started can catch up with its queue.
_next_schedule_at = time.monotonic() + SCHEDULE_EVERY_S


@periodic(every_s=1)
def scan() -> None:
    global _next_schedule_at
    if time.monotonic() >= _next_schedule_at:
        _next_schedule_at = time.monotonic() + SCHEDULE_EVERY_S
        scans.schedule_weekly()
    scans.run_due(scans.run_in_subprocess)
