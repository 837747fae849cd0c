"""Celery only wakes up to do work that a database records, so a lost tick loses nothing."""

import os

from celery import Celery
from celery.beat import Scheduler

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "skillops.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

PERIODS_S = {
    "skillops.suspects.tasks.scan": 1,
    "skillops.evals.tasks.run": 1,
    "ingest.tasks.drain": 0.25,
    "skillops.alerts.tasks.check_rules": 5,
    "skillops.alerts.tasks.deliver": 2,
    "ingest.tasks.resettle": 1,
    "skillops.guard.tasks.guard": 2,
}


class Punctual(Scheduler):
    """Beat's own scheduler wakes 10 ms early and spins until the task is due, at every tick."""

    def adjust(self, n: float, drift: float = 0) -> float:
        return n


app = Celery("skillops")
app.conf.update(
    broker_url="memory://localhost/",
    broker_transport_options={"polling_interval": 0.05},
    task_ignore_result=True,
    worker_hijack_root_logger=False,
    worker_enable_remote_control=False,
    # With a prefetch limit, the in-process broker's consumer sleeps for two seconds at a time.
    worker_prefetch_multiplier=0,
    beat_scheduler="skillops.celery:Punctual",
    beat_schedule={task: {"task": task, "schedule": period} for task, period in PERIODS_S.items()},
)
app.autodiscover_tasks()
