"""The base of background jobs: reprocessing, scans, evals, erasures and deliveries.

A job is a row in the relational database, and a periodic task only wakes up to look for due rows, so a killed
worker loses nothing. A worker changes a job with a conditional update, and backs off if no row matches.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from django.apps import apps
from django.db import OperationalError, models
from django.db.models import F, Q, QuerySet

from skillops import clock
from skillops.core import times
from skillops.core.errors import Unavailable


class Job(models.Model):
    """Background work. Each subclass has its own states, and describes them in the constants below."""

    UNFINISHED: ClassVar[Q]  # matches the jobs that still need work
    FAILED: ClassVar[dict[str, str]]  # the field values that `fail` sets
    DUE_FIELD: ClassVar[str] = ""  # names the field with the earliest time to work on the job, in µs
    # A transition requires these fields to be as they were read. Otherwise someone else has advanced the job.
    COMPARED_FIELDS: ClassVar[tuple[str, ...]] = ()

    error = models.TextField(blank=True)

    class Meta:
        abstract = True

    @classmethod
    def unfinished(cls) -> QuerySet[Self]:
        return cls._default_manager.filter(cls.UNFINISHED)

    @classmethod
    def due(cls) -> QuerySet[Self]:
        """The unfinished jobs that are not waiting for a later try."""
        jobs = cls.unfinished()
        return jobs.filter(**{f"{cls.DUE_FIELD}__lte": times.now_us()}) if cls.DUE_FIELD else jobs

    @classmethod
    def count_pending(cls, project_id: int) -> int:
        """What this kind of job adds to `pending`, the unfinished work that /api/v1/status reports."""
        return cls.unfinished().filter(Q(project=project_id)).count()

    def transition(self, *conditions: Q, **fields: Any) -> bool:
        """Update the job's row, unless it has finished or advanced since it was read. True if updated.

        The instance keeps its values, so a second transition is checked against the same values.
        """
        values_as_read = {name: getattr(self, name) for name in self.COMPARED_FIELDS}
        return bool(self.unfinished().filter(*conditions, pk=self.pk, **values_as_read).update(**fields))

    def finish(self, **fields: Any) -> bool:
        """A transition to a final state, for the jobs that have a `finished_at`."""
        return self.transition(finished_at=clock.now(), **fields)

    def fail(self, error: str) -> bool:
        return self.finish(**self.FAILED, error=error)


class RetriedJob(Job):
    """A job that is given up after `MAX_ATTEMPTS`."""

    MAX_ATTEMPTS: ClassVar[int]

    attempts = models.PositiveIntegerField(default=0)

    class Meta:
        abstract = True

    def claim(self, **fields: Any) -> bool:
        """Start an attempt. It is counted at once, so even an attempt that kills the worker is counted.

        Of two workers that read the same row, only one succeeds.
        """
        return self.transition(Q(attempts=self.attempts), attempts=F("attempts") + 1, **fields)

    def refund_attempt(self) -> None:
        """Undo `claim`, for an attempt that was cut short by no fault of the job's."""
        self.transition(attempts=self.attempts)  # the instance still has the count from before `claim`

    @contextmanager
    def refund_on_outage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_outage(error):
                self.refund_attempt()
            raise


def count_pending(project_id: int) -> int:
    """The jobs that /api/v1/status counts in `pending`, from every model that has a `count_pending`.

    A job that leads to another must create the new job before it finishes, or the count is 0 in between.
    """
    job_models = [model for model in apps.get_models() if hasattr(model, "count_pending")]
    return sum(model.count_pending(project_id) for model in job_models)


def is_outage(error: Exception) -> bool:
    """Whether the error comes from storage that is down, so that waiting will help."""
    return error.is_outage if isinstance(error, Unavailable) else isinstance(error, OperationalError)


def describe_error(error: BaseException, max_length: int = 1000) -> str:
    """The error as it is stored and shown, without the stack trace that ClickHouse appends."""
    return f"{type(error).__name__}: {error}".partition("Stack trace")[0][:max_length]
