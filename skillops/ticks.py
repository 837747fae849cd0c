"""Periodic tasks: Celery's beat wakes them, and they find their work in a database."""

import logging
import threading
from collections.abc import Callable
from functools import wraps

from django.db import OperationalError, close_old_connections

from skillops.celery import app
from skillops.errors import Unavailable

logger = logging.getLogger(__name__)


def tick(work: Callable[[], None]) -> Callable[[], None]:
    """Register `work` as a task. A tick that finds it running does nothing, and an outage is logged once."""
    running = threading.Lock()
    waiting_for = ""

    @wraps(work)
    def task() -> None:
        nonlocal waiting_for
        if not running.acquire(blocking=False):
            return
        try:
            close_old_connections()
            work()
            waiting_for = ""
        except (Unavailable, OperationalError) as error:
            if waiting_for != str(error):
                waiting_for = str(error)
                logger.warning("%s is waiting: %s", work.__name__, error)
        finally:
            running.release()

    return app.task(task)
