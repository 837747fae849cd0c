"""Runs Celery's worker and beat directly, since Celery's own commands print banners at start and stop."""

import signal

from celery.beat import EmbeddedService, Service
from celery.worker import state
from django.urls import reverse

from skillops.celery import app
from skillops.core.garbage_collection import collect_less_often
from skillops.core.periodic import PERIODS_S


def run_worker(*, with_beat: bool) -> None:
    _load_tasks()
    # The first link that is built imports every view. Do that now, and not while a rollback holds its lock.
    reverse("home")
    collect_less_often()
    if with_beat:
        # Name the scheduler, since the default one keeps files in the working folder.
        EmbeddedService(app, thread=True, scheduler_cls=app.conf.beat_scheduler).start()
    # One thread for each task, so that a slow job never delays the consumer. Two more discard the ticks
    # of tasks that are still running.
    thread_count = len(PERIODS_S) + 2  # PERIODS_S has each periodic task's period, by its name
    signal.signal(signal.SIGTERM, lambda *_: setattr(state, "should_stop", 0))  # 0 is the exit status
    no_peer_discovery = {"without_mingle": True, "without_gossip": True}
    app.WorkController(pool_cls="threads", concurrency=thread_count, **no_peer_discovery).start()


def run_beat() -> None:
    _load_tasks()
    service = Service(app, scheduler_cls=app.conf.beat_scheduler)
    signal.signal(signal.SIGTERM, lambda *_: service.stop())
    service.start()


def _load_tasks() -> None:
    """Import every app's `tasks` module, and schedule what they declare."""
    app.loader.import_default_modules()
    app.conf.beat_schedule = {name: {"task": name, "schedule": period} for name, period in PERIODS_S.items()}
