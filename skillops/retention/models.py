from typing import Any
from urllib.parse import quote, unquote

import msgspec
from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from skillops.accounts.models import AuditActions, Project
from skillops.core.jobs import Job


class Retention(models.Model):
    """How long a project keeps its data, and how far expiry has come. Without a row it keeps everything.

    Each `_hour` field is a cutoff, which only ever rises: the first hour that its step has not reached.
    """

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="retention")
    trace_days = models.PositiveIntegerField(null=True)  # null means for ever
    rollup_days = models.PositiveIntegerField(null=True)

    # Traces expire in three steps: intake refuses their time, their rollups freeze, their rows are deleted.
    closed_hour = models.BigIntegerField(default=0)  # intake refuses spans before this hour
    closed_at_us = models.BigIntegerField(default=0)  # when `closed_hour` last moved
    frozen_hour = models.BigIntegerField(default=0)  # rollups before this hour are never computed again
    deleted_hour = models.BigIntegerField(default=0)  # traces before this hour are gone

    rollups_closed_hour = models.BigIntegerField(default=0)  # rollups before this hour are to be deleted
    rollups_deleted_hour = models.BigIntegerField(default=0)

    # True while deleting because the retention was changed. The daily expiry leaves it False.
    requested = models.BooleanField(default=False)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"traces {self.trace_days}, rollups {self.rollup_days}"

    @classmethod
    def count_pending(cls, project_id: int) -> int:
        """What expiry adds to `pending`, the background work in the project's status."""
        return cls.objects.filter(pk=project_id, requested=True).count()

    @property
    def deleting(self) -> bool:
        return self.deleted_hour < self.closed_hour or self.rollups_deleted_hour < self.rollups_closed_hour


class Erasure(Job):
    """The job that erases one end user. Its `user_id` and `clues` are blanked before the last step."""

    class State(models.TextChoices):  # the steps, in order
        FINDING = "finding", _("Finding the traces")
        DEQUEUING = "dequeuing", _("Clearing the queue")
        DELETING = "deleting", _("Deleting the traces")
        RECOUNTING = "recounting", _("Correcting the figures")
        PURGING = "purging", _("Removing old files and copies")
        SCRUBBING = "scrubbing", _("Overwriting freed space")
        DONE = "done", pgettext_lazy("erasure", "Erased")

    class Wait(models.TextChoices):
        STORAGE = "storage", _("Storage is not answering. The erasure goes on when it is back.")
        QUEUE = "queue", _("Waiting for the spans that were queued earlier to be stored.")
        MUTATION = "mutation", _("ClickHouse is rewriting the files that hold the rows.")
        CLOCKS = "clocks", _("Waiting for the clocks of ClickHouse's servers to agree.")
        PARTS = "parts", _("Waiting for ClickHouse to remove the files that it has replaced.")
        DETACHED = "detached", _("ClickHouse has detached parts, which may hold the rows. Drop them.")
        READERS = "readers", _("Waiting for a scan or an eval that may have read the traces.")
        FILES = "files", _("Waiting for the database and the queue to rewrite their files.")
        ERROR = "error", _("A step failed, and is tried again every minute.")

    # The states are listed because "not done" could not use the index.
    UNFINISHED = models.Q(state__in=State.values[:-1])
    DUE_FIELD = "retry_at_us"  # a failed step waits until this time
    COMPARED_FIELDS = ("revision",)  # a step is recorded only if this is unchanged since it began

    project = models.ForeignKey(Project, models.CASCADE, related_name="erasures")
    user_id = models.TextField(blank=True)
    user_digest = models.CharField(max_length=32)  # finds the erasure by user id after that is blanked
    reference = models.CharField(max_length=200, blank=True)  # such as a ticket's number
    requested_by = models.CharField(max_length=150)
    requested_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True)

    state = models.CharField(max_length=16, choices=State, default=State.FINDING, db_index=True)
    since_us = models.BigIntegerField(default=0)  # when the last step ended
    # Raised by every step, and by a worker that has stored an erased trace. A step in progress then repeats.
    revision = models.PositiveIntegerField(default=0)
    clues = models.JSONField(default=dict)  # a `Checkpoint`: what the erasure remembers between steps
    waiting_for = models.CharField(max_length=16, choices=Wait, blank=True)
    retry_at_us = models.BigIntegerField(default=0)
    # When a span of an erased trace last passed through the queue. Null once the queue is scrubbed again.
    late_us = models.BigIntegerField(null=True, db_index=True)

    traces = models.PositiveIntegerField(null=True)  # null until they are found
    cases = models.PositiveIntegerField(default=0)  # how many cases were deleted
    copies = models.PositiveIntegerField(default=0)  # suspects, verdicts and feedback deleted
    redacted = models.PositiveIntegerField(default=0)  # records kept with the user's data removed
    still_listed = models.JSONField(default=list)  # the skills and groups whose lists have the id
    still_quoted = models.JSONField(default=list)  # the registered versions whose descriptions quote the user

    COUNTS = ("traces", "cases", "copies", "redacted")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.subject

    @classmethod
    def count_pending(cls, project_id: int) -> int:
        """A finished erasure counts again while the queue's files may hold one of its late spans."""
        pending = cls.UNFINISHED | models.Q(late_us__isnull=False)
        return cls.objects.filter(pending, project=project_id).count()

    @property
    def subject(self) -> str:
        return f"erasure:{self.pk}"

    @property
    def found(self) -> bool | None:
        """Whether there was anything to erase. None until that is known."""
        if any(getattr(self, name) for name in self.COUNTS):
            return True
        return False if self.state == self.State.DONE else None

    @property
    def summary(self) -> str:
        if self.found is False:
            return str(_("Nothing was erased: no trace or case has this user id. Check its spelling."))
        return self.get_state_display()

    @property
    def step(self) -> int:
        return self.State.values.index(self.state) + 1


class ErasedTrace(models.Model):
    """A digest of an erased trace's id, by which the trace's late spans are recognised."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    erasure = models.ForeignKey(Erasure, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=32)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_row_per_erased_trace")]

    def __str__(self) -> str:
        return self.digest


class Checkpoint(msgspec.Struct, omit_defaults=True):
    """What an erasure remembers between its steps. The field names are keys in `Erasure.clues`."""

    trace_ids: set[str] = set()
    hours: set[int] = set()  # in which the traces have spans
    keys: list[int] = []  # hashes of the trace ids; see `queries.trace_keys`
    # `sessions` and `openings` recognise the user's words in what was copied from other traces.
    sessions: set[str] = set()  # digests of the user's session ids
    openings: set[str] = set()  # digests of the start of each request and reply; see `PREFIX_LENGTH`
    cases: set[int] = set()  # ids of cases that stay for other users, and lost this user's part
    recounted_ns: int = 0  # rollups built before this time may include the erased traces
    rebuilt: bool = False  # whether the rollups have been rebuilt since `recounted_ns`
    parts: set[str] = set()  # ClickHouse's replaced data parts that may still hold the traces

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Checkpoint":
        checkpoint = msgspec.convert(stored, cls)
        return msgspec.structs.replace(checkpoint, trace_ids=set(map(unquote, checkpoint.trace_ids)))

    @property
    def stored(self) -> dict[str, Any]:
        """As JSON. Trace ids are URL-quoted, since an id may hold NUL, which PostgreSQL cannot store."""
        return msgspec.to_builtins(msgspec.structs.replace(self, trace_ids=set(map(quote, self.trace_ids))))


class RetentionAudit(AuditActions):
    RETENTION_CHANGED = "retention.changed", _("Retention changed")
    ERASURE_REQUESTED = "erasure.requested", _("Erasure requested")
    ERASURE_FINISHED = "erasure.finished", _("Erasure finished")
