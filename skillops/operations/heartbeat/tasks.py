"""Records the heartbeat before a worker runs a task. Celery imports every app's module of this name."""

import time
from contextlib import suppress
from typing import Any

from celery.signals import task_prerun
from django.db import OperationalError, close_old_connections
from django.utils import timezone

from skillops.celery import touch_alive_file
from skillops.operations.heartbeat.models import HEARTBEAT_EVERY_S, Pulse

_next_heartbeat_at = 0.0


@task_prerun.connect
def record_heartbeat(**signal: Any) -> None:
    global _next_heartbeat_at
    if time.monotonic() >= _next_heartbeat_at:
        _next_heartbeat_at = time.monotonic() + HEARTBEAT_EVERY_S
        touch_alive_file()  # for a container's health check
        close_old_connections()
        with suppress(OperationalError):  # the disk may be full, or the database down
            Pulse.objects.update_or_create(id=1, defaults={"at": timezone.now()})  # the heartbeat's only row
