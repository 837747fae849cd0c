from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import AuditActions, Project


class Reason(models.TextChoices):
    """Why intake rejected something. Reasons up to OTHER apply to a span, the rest to a whole request."""

    MISSING_FIELD = "missing_field", _("A required field is missing")
    INVALID_VALUE = "invalid_value", _("A field has an unusable value")
    INVALID_ID = "invalid_id", _("An id is malformed")
    TIME_OUT_OF_RANGE = "time_out_of_range", _("The start time is out of range")
    TOO_DEEP = "too_deep", _("A value is nested too deep")
    NOT_AN_EVENT = "not_an_event", _("A line or item is not an event")
    OTHER = "other", _("Another fault")

    TOO_LARGE = "too_large", _("The request is too large")
    UNREADABLE = "unreadable", _("The request cannot be read")
    UNSUPPORTED_TYPE = "unsupported_type", _("The content type or compression is not supported")
    UNAUTHENTICATED = "unauthenticated", _("The token is missing or unknown")
    FORBIDDEN = "forbidden", _("The token's role may not send")
    RATE_LIMITED = "rate_limited", _("The token is over its rate limit")
    QUEUE_FULL = "queue_full", _("The queue is full")
    UNAVAILABLE = "unavailable", _("Storage is not available")

    @property
    def unit(self) -> str:
        return "spans" if Reason.values.index(self) <= Reason.values.index(Reason.OTHER) else "requests"


class Tally(models.Model):
    """A counter's total over all web processes, so that each of them reports the same value to Prometheus."""

    name = models.CharField(max_length=40)
    project_number = models.BigIntegerField()  # a project's id, or 0: null would escape the constraint
    labels = models.CharField(max_length=80)  # the values of its Prometheus labels, joined by spaces
    total = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint("name", "project_number", "labels", name="one_tally")]

    def __str__(self) -> str:
        return f"{self.name} {self.labels}"


class Rejections(models.Model):
    """How much a project's intake rejected for one reason in one hour, with the latest example."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    hour = models.IntegerField()  # since 1970
    reason = models.CharField(max_length=40, choices=Reason)
    total = models.BigIntegerField(default=0)
    last_us = models.BigIntegerField(default=0)  # the time of the latest rejection
    example = models.CharField(max_length=300)  # that rejection's message

    class Meta:
        constraints = [models.UniqueConstraint("project", "hour", "reason", name="one_rejections_row")]

    def __str__(self) -> str:
        return f"{self.reason} {self.hour}"


class Signal(models.TextChoices):
    LOGS = "logs", _("Log records")
    METRICS = "metrics", _("Exports of metrics")


class Discards(models.Model):
    """How much of one kind a project's intake accepted in one hour without storing it. This is no fault."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    hour = models.IntegerField()  # since 1970
    signal = models.CharField(max_length=10, choices=Signal)
    name = models.CharField(max_length=80)  # the log records' event name, or "" for all others
    total = models.BigIntegerField(default=0)
    last_us = models.BigIntegerField(default=0)
    example = models.CharField(max_length=300)  # the latest record's attribute keys, or the metrics' exporter

    class Meta:
        constraints = [models.UniqueConstraint("project", "hour", "signal", "name", name="one_discards_row")]

    def __str__(self) -> str:
        return f"{self.signal} {self.name} {self.hour}"


class OperationAudit(AuditActions):
    BATCH_REPLAYED = "batch.replayed", _("Parked batches queued again")
