"""Periodic tasks. An app declares its own in its `tasks` module, with `@periodic`.

Celery's beat sends a "tick" that only wakes a task. The work is in a database, so a lost tick loses nothing.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps

from celery import shared_task
from django.db import OperationalError, close_old_connections, connection

from skillops.core import locks
from skillops.core.errors import Unavailable

logger = logging.getLogger(__name__)

Work = Callable[[], None]

# The seconds between runs, by task name. Complete once Celery has imported every `tasks` module.
PERIODS_S: dict[str, float] = {}


def periodic(*, every_s: float, exclusive: bool = True) -> Callable[[Work], Work]:
    """Run a function every `every_s` seconds, skipping a tick while this worker is still running it.

    An `exclusive` task also runs in only one worker at a time. A storage outage is logged once, not at
    every tick.
    """

    def register(work: Work) -> Work:
        name = f"{work.__module__}.{work.__name__}"
        running_lock = threading.Lock()
        last_outage = ""

        @wraps(work)
        def task() -> None:
            nonlocal last_outage
            if not running_lock.acquire(blocking=False):
                return
            try:
                close_old_connections()
                needs_lock = exclusive and connection.vendor != "sqlite"  # SQLite has only one worker
                with locks.exclusive(name, wait=False) if needs_lock else nullcontext(True) as may_run:
                    if may_run:
                        work()
                last_outage = ""
            except (Unavailable, OperationalError) as error:
                if last_outage != str(error):
                    last_outage = str(error)
                    logger.warning("%s is waiting: %s", work.__name__, error)
            finally:
                running_lock.release()

        PERIODS_S[name] = every_s
        return shared_task(name=name)(task)

    return register
