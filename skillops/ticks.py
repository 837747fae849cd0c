"""Periodic tasks: Celery's beat wakes them, and they find their work in a database."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import wraps

from django.db import OperationalError, close_old_connections, connection
from django.utils import timezone

from skillops.celery import app, show_life
from skillops.core import locks
from skillops.core.errors import Unavailable
from skillops.server.models import Pulse

logger = logging.getLogger(__name__)

PULSE_EVERY_S = 10
_pulse_due = 0.0


def tick(work: Callable[[], None]) -> Callable[[], None]:
    """Register `work` as a task that one worker runs at a time."""

    @wraps(work)
    def alone() -> None:
        if connection.vendor == "sqlite":  # which has one worker
            work()
            return
        with locks.exclusive(f"{work.__module__}.{work.__name__}", wait=False) as taken:
            if taken:
                work()

    return shared_tick(alone)


def shared_tick(work: Callable[[], None]) -> Callable[[], None]:
    """Register `work` as a task. A tick that finds it running here does nothing; an outage is logged once."""
    running = threading.Lock()
    waiting_for = ""

    @wraps(work)
    def task() -> None:
        nonlocal waiting_for
        if not running.acquire(blocking=False):
            return
        try:
            close_old_connections()
            _pulse()
            work()
            waiting_for = ""
        except (Unavailable, OperationalError) as error:
            if waiting_for != str(error):
                waiting_for = str(error)
                logger.warning("%s is waiting: %s", work.__name__, error)
        finally:
            running.release()

    return app.task(task)


def worker_seen() -> datetime | None:
    """When any worker last ran a task, to within PULSE_EVERY_S."""
    return Pulse.objects.values_list("at", flat=True).first()


def _pulse() -> None:
    global _pulse_due
    if time.monotonic() >= _pulse_due:
        _pulse_due = time.monotonic() + PULSE_EVERY_S
        show_life()
        with suppress(OperationalError):  # a full disk must not stop the drain, which frees some
            Pulse.objects.update_or_create(id=1, defaults={"at": timezone.now()})
