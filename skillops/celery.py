"""The Celery application. Its only messages are the ticks that wake periodic tasks: see `core.periodic`."""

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

KEY_PREFIX = "skillops:celery:"
# Beat stops sending once this many ticks are unfetched, so that Redis does not fill while no worker runs.
MAX_WAITING_TICKS = 100


def touch_alive_file() -> None:
    """Update the file whose age a container's health check reads."""
    with suppress(OSError):
        (settings.DATA_DIR / "alive").touch()


class ExactScheduler(Scheduler):
    def adjust(self, n: float, drift: float = 0) -> float:
        """Sleep all `n` seconds until a task is due. Celery's default wakes 10 ms early and then spins."""
        return n


class RedisScheduler(ExactScheduler):
    """Skips a tick that Redis cannot take or that no worker would fetch."""

    def setup_schedule(self) -> None:
        super().setup_schedule()
        self.redis = redis_client.connect(settings.REDIS_URL, timeout_s=5)
        self.redis_down = False

    @property
    def producer(self) -> None:
        """None, so that ticks use the connection pool. Beat's own producer blocks while it reconnects."""

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        from redis import RedisError

        try:
            waiting_ticks = self.redis.llen(f"{KEY_PREFIX}celery")  # the list of Celery's default queue
        except RedisError as error:
            if not self.redis_down:
                logger.warning("beat is waiting: %s", error)
            self.redis_down = True
            return
        self.redis_down = False
        touch_alive_file()
        if waiting_ticks < MAX_WAITING_TICKS:
            super().apply_entry(entry)


app = Celery("skillops")
app.conf.update(
    task_ignore_result=True,
    worker_hijack_root_logger=False,
    worker_enable_remote_control=False,
    # With a prefetch limit, Celery's worker sleeps for up to two seconds at a time.
    worker_prefetch_multiplier=0,
)
if settings.REDIS_URL:
    # No acknowledgements: a lost tick needs no redelivery, and each would cost Redis a disk sync.
    _transport = {"global_keyprefix": KEY_PREFIX, "ack_emulation": False, "socket_timeout": 20}
    app.conf.update(
        broker_url=redis_client.with_tls_checks(settings.REDIS_URL),
        broker_transport_options=_transport,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        task_publish_retry=False,
        beat_scheduler="skillops.celery:RedisScheduler",
    )
else:
    app.conf.update(
        broker_url="memory://localhost/",
        broker_transport_options={"polling_interval": 0.05},
        beat_scheduler="skillops.celery:ExactScheduler",
    )
app.autodiscover_tasks()
