"""Celery only wakes up to do work that a database records, so a lost tick loses nothing."""

import logging
import os
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry, Scheduler
from django.conf import settings

from skillops.storage import redis_client

logger = logging.getLogger(__name__)

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "skillops.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

PERIODS_S = {
    "skillops.quality.suspects.tasks.scan": 1,
    "skillops.quality.evals.tasks.run": 1,
    "ingest.tasks.drain": 0.25,
    "skillops.alerts.tasks.check_rules": 5,
    "skillops.alerts.tasks.deliver": 2,
    "ingest.tasks.resettle": 1,
    "ingest.tasks.purge_unmasked": 15,
    "skillops.guard.tasks.guard": 2,
    "skillops.retention.tasks.sweep": 1,
    "skillops.accounts.tasks.recheck_identities": 15,
}
PREFIX = "skillops:celery:"
# Ticks that no worker has fetched. More would only fill Redis while the workers are away.
MOST_WAITING = 100


def show_life() -> None:
    """Renew the file whose age a container's health check reads."""
    with suppress(OSError):
        (settings.DATA_DIR / "alive").touch()


class Punctual(Scheduler):
    def adjust(self, n: float, drift: float = 0) -> float:
        """Beat's own scheduler wakes 10 ms early and spins until the task is due, at every tick."""
        return n


class Sparing(Punctual):
    """Skips a tick that Redis cannot take or that no worker would fetch."""

    def setup_schedule(self) -> None:
        super().setup_schedule()
        self.redis = redis_client.connect(settings.REDIS_URL, 5)
        self.away = False

    @property
    def producer(self) -> None:
        """Each tick takes a connection from the pool; beat's own is made once, with sleeps in between."""

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        from redis import RedisError

        try:
            waiting = self.redis.llen(f"{PREFIX}celery")
        except RedisError as error:
            if not self.away:
                logger.warning("beat is waiting: %s", error)
            self.away = True
            return
        self.away = False
        show_life()
        if waiting < MOST_WAITING:
            super().apply_entry(entry)


app = Celery("skillops")
app.conf.update(
    task_ignore_result=True,
    worker_hijack_root_logger=False,
    worker_enable_remote_control=False,
    # With a prefetch limit, the consumer sleeps for up to two seconds at a time.
    worker_prefetch_multiplier=0,
    beat_schedule={task: {"task": task, "schedule": period} for task, period in PERIODS_S.items()},
)
if settings.REDIS_URL:
    app.conf.update(
        broker_url=redis_client.with_tls_checks(settings.REDIS_URL),
        # A lost tick needs no redelivery, and each record of one would cost Redis a sync.
        broker_transport_options={"global_keyprefix": PREFIX, "ack_emulation": False, "socket_timeout": 20},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        task_publish_retry=False,
        beat_scheduler="skillops.celery:Sparing",
    )
else:
    app.conf.update(
        broker_url="memory://localhost/",
        broker_transport_options={"polling_interval": 0.05},
        beat_scheduler="skillops.celery:Punctual",
    )
app.autodiscover_tasks()
