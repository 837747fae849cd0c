import hashlib

from django.db import models

from skillops import clock
from skillops.accounts.models import Project, User
from skillops.core.jobs import RetriedJob

CallId = tuple[str, str]  # trace id and span id
FILTERS = ("agent", "server")  # the fields by which suspects are narrowed


def sample_key(trace_id: str, span_id: str) -> str:
    """The sort key for reviewing a random sample. As a hash, it is unrelated to a call's score."""
    return hashlib.sha256(f"{trace_id} {span_id}".encode()).hexdigest()


class Choice(models.Model):
    """One routing choice, copied from a trace so that the choice outlives the trace."""

    trace_id = models.TextField()
    span_id = models.TextField()  # the call's span, or the trace's first span if no skill was called
    start_us = models.BigIntegerField()
    session_id = models.TextField(blank=True)
    user_id = models.TextField(blank=True)
    skill = models.TextField(blank=True)  # empty if no skill was called
    version = models.TextField(blank=True)
    request = models.TextField(blank=True)
    # [{"role": "user" or "assistant", "content": text}], oldest first
    history = models.JSONField(default=list)
    params = models.TextField(blank=True)  # JSON text
    candidates = models.JSONField(default=list)  # the names of the skills that were offered to the router

    class Meta:
        abstract = True

    @property
    def call_id(self) -> CallId:
        return self.trace_id, self.span_id


class Scan(RetriedJob):
    """The job that ranks a period's routing choices by their chance of being wrong."""

    class State(models.TextChoices):
        PENDING = "pending"
        DONE = "done"
        FAILED = "failed"

    UNFINISHED = models.Q(state=State.PENDING)
    FAILED = {"state": State.FAILED}  # what `Job.fail` sets
    # Asking again moves `requested_at`. A worker that read the old value backs off, to wait for newer spans.
    COMPARED_FIELDS = ("requested_at",)
    MAX_ATTEMPTS = 4  # a scan whose process dies this often fails

    project = models.ForeignKey(Project, models.CASCADE, related_name="scans")
    start_us = models.BigIntegerField()
    end_us = models.BigIntegerField()
    requested_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")  # null: the server
    requested_at = models.DateTimeField(default=clock.now)
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    # Queued by the daily schedule. Requested scans run first, and the status's `pending` leaves it out.
    automatic = models.BooleanField(default=False)
    # Not a scan of its period, but the guard's sample of the requests that a rollout moved.
    by_guard = models.BooleanField(default=False)
    attempts = models.PositiveSmallIntegerField(default=0)
    finished_at = models.DateTimeField(null=True)
    calls = models.BigIntegerField(default=0)  # how many calls a router chose in the period
    turns_without_call = models.BigIntegerField(default=0)  # requests answered without any skill
    # The `sample_key` of each expired sampled call, since the weekly rate depends on the sample's order.
    expired_sample = models.JSONField(default=list)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"scan {self.pk}"

    @classmethod
    def count_pending(cls, project_id: int) -> int:
        return cls.unfinished().filter(project=project_id, automatic=False).count()


class Suspect(Choice):
    """A routing choice that a scan picked for review, because it looks wrong or at random."""

    scan = models.ForeignKey(Scan, models.CASCADE, related_name="suspects")
    agent = models.TextField(blank=True, default="")
    server = models.TextField(blank=True, default="")
    rank = models.PositiveIntegerField(null=True)  # from 1; null where it is only in the random sample
    sampled = models.BooleanField(default=False)  # whether it is in the random sample
    score = models.FloatField()  # the chance that the choice is wrong, from 0 to 1
    suggested_skill = models.TextField(blank=True)
    reasons = models.JSONField(default=list)  # [{"code": ..., and its values}]; see the `reasons` module
    # A key shared by near-duplicate requests with the same chosen and suggested skills.
    group = models.CharField(max_length=32)

    class Meta:
        ordering = ["rank", "id"]

    def __str__(self) -> str:
        return f"{self.trace_id} {self.span_id}"


class Feedback(models.Model):
    """An end user's latest thumbs up or down on a trace, which may not have arrived yet."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="feedback")
    trace_id = models.TextField()
    score = models.SmallIntegerField()  # 1 or -1
    comment = models.TextField(blank=True)
    at = models.DateTimeField(default=clock.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "trace_id"], name="one_feedback_per_trace")]

    def __str__(self) -> str:
        return f"{self.score:+} {self.trace_id}"
