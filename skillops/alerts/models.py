from dataclasses import replace
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import AuditActions, Project
from skillops.core.jobs import RetriedJob
from skillops.telemetry.queries.indicators import INDICATORS, Indicator
from skillops.telemetry.scope import Scope

NAME_FIELDS = ("skill", "environment", "agent", "server")  # the fields of a rule that name what it watches
# These two metrics count business failures. A rule that excludes business failures uses these variants.
WITHOUT_BUSINESS = {
    "success_rate": replace(INDICATORS["success_rate_excluding_business"], label=_("Success rate")),
    "failed": replace(INDICATORS["failed"], name="faults"),
}


class Direction(models.TextChoices):
    BELOW = "below", _("below")
    ABOVE = "above", _("above")


def usual_direction(metric: str) -> Direction:
    """The direction in which a metric gets worse. For `calls` it is BELOW: traffic stopping."""
    return Direction.BELOW if metric == "calls" or INDICATORS[metric].polarity > 0 else Direction.ABOVE


class Target(models.TextChoices):
    EACH = "each", _("Each skill")
    SKILL = "skill", _("One skill")
    ALL = "all", _("All skills together")


class Ending(models.TextChoices):
    """Why an alert ended."""

    RECOVERED = "recovered", _("Recovered")
    CHANGED = "changed", _("Rule changed")
    SWITCHED_OFF = "switched_off", _("Rule switched off")
    DELETED = "deleted", _("Rule deleted")
    TOO_FEW_CALLS = "too_few_calls", _("Too few calls for a week")


class Topic(models.TextChoices):
    """The kinds of message that a destination can subscribe to."""

    ALERTS = "alerts", _("Alerts")
    APPROVALS = "approvals", _("Approvals")
    ROLLOUTS = "rollouts", _("Rollouts and rollbacks")
    REPORTS = "reports", _("Weekly reports")


class Condition(models.Model):
    """The condition of a rule. Each alert keeps a copy, so that editing the rule does not change history."""

    name = models.CharField(max_length=100)
    metric = models.CharField(max_length=64)
    direction = models.CharField(max_length=8, choices=Direction)
    threshold = models.FloatField()
    window_minutes = models.PositiveIntegerField(default=15)  # each check reads this many minutes of calls
    skill = models.TextField(blank=True)
    environment = models.TextField(blank=True)  # empty for production, under any of its names
    agent = models.TextField(blank=True)  # this and the server are empty for any
    server = models.TextField(blank=True)
    hide_built_in = models.BooleanField(default=False)
    include_business = models.BooleanField(default=False)  # count business failures as failures

    class Meta:
        abstract = True

    @property
    def indicator(self) -> Indicator:
        return (INDICATORS if self.include_business else INDICATORS | WITHOUT_BUSINESS)[self.metric]

    def scope(self, project_id: int, start_us: int, end_us: int) -> Scope:
        """The calls that the condition watches in this period."""
        filters: dict[str, Any] = {field: getattr(self, field) or None for field in NAME_FIELDS}
        scope = Scope(project_id, start_us, end_us, hide_built_in=self.hide_built_in, **filters)
        return scope.production_by_default

    def is_met_by(self, value: float) -> bool:
        return value > self.threshold if self.direction == Direction.ABOVE else value < self.threshold


class Rule(Condition):
    project = models.ForeignKey(Project, models.CASCADE, related_name="alert_rules")
    target = models.CharField(max_length=8, choices=Target, default=Target.EACH)  # which skills are judged
    min_sample = models.PositiveIntegerField(default=20)  # a window with fewer calls is not judged
    enabled = models.BooleanField(default=True)
    # Every edit raises this, so that a check which began before the edit is discarded.
    revision = models.PositiveIntegerField(default=0)
    checked_us = models.BigIntegerField(default=0)  # the end of the last window that was checked
    # Why the last check could not judge: a key of `evaluation.HINDRANCE_LABELS`, or empty.
    hindrance = models.CharField(max_length=16, blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name


class Alert(Condition):
    """One period in which a rule fired, for one skill or, if `skill` is empty, for all skills together."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="alerts")
    rule = models.ForeignKey(Rule, models.SET_NULL, null=True, related_name="alerts")
    started_us = models.BigIntegerField()
    first_value = models.FloatField()  # the metric in the window that fired
    # The latest window with enough calls to judge: its end, the metric's value and the sample size.
    judged_us = models.BigIntegerField()
    value = models.FloatField()
    sample = models.BigIntegerField()
    ended_us = models.BigIntegerField(null=True)
    ending = models.CharField(max_length=16, choices=Ending, blank=True)

    class Meta:
        ordering = ["-started_us", "-id"]
        indexes = [models.Index(fields=["project", "ended_us"])]
        constraints = [
            models.UniqueConstraint(
                fields=["rule", "skill"], condition=models.Q(ended_us=None), name="one_open_alert"
            )
        ]

    def __str__(self) -> str:
        return f"{self.name}: {self.skill}"


class Destination(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="destinations")
    name = models.CharField(max_length=100)
    url = models.TextField()  # holds secrets, so pages show `service` instead
    service = models.CharField(max_length=300)  # such as "Slack" or "Webhook (example.com)"
    topics = models.JSONField(default=list)  # values of Topic
    language = models.CharField(max_length=16, default="en")  # of the messages

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name


class Robot(models.Model):
    """The times of the latest messages to one chat robot (a group's incoming webhook), for its rate limit."""

    digest = models.CharField(max_length=64, primary_key=True)  # of the address
    sent_us = models.JSONField(default=list)  # oldest first

    def __str__(self) -> str:
        return self.digest


class Delivery(RetriedJob):
    """One message for one destination."""

    class State(models.TextChoices):
        PENDING = "pending", _("Waiting")
        SENT = "sent", _("Delivered")
        FAILED = "failed", _("Given up")

    UNFINISHED = models.Q(state=State.PENDING)
    DUE_FIELD = "due_us"  # the job waits until the time in this field
    MAX_ATTEMPTS = 32  # these take about a day

    destination = models.ForeignKey(Destination, models.CASCADE, related_name="deliveries")
    topic = models.CharField(max_length=16)
    thread = models.TextField(blank=True)  # messages with the same thread arrive in order
    tone = models.CharField(max_length=8)  # info, success, warning or failure
    title = models.TextField()
    body = models.TextField()
    link = models.TextField(blank=True)
    created_us = models.BigIntegerField()
    state = models.CharField(max_length=8, choices=State, default=State.PENDING)
    due_us = models.BigIntegerField()  # the next attempt; once finished, about when it ended

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["state", "due_us"])]

    def __str__(self) -> str:
        return self.title

    @classmethod
    def count_pending(cls, project_id: int) -> int:
        """Always 0: a destination that is down must not make the project's data look unfinished."""
        return 0


class AlertAudit(AuditActions):
    ALERT_RULE_CREATED = "alert_rule.created", _("Alert rule created")
    ALERT_RULE_CHANGED = "alert_rule.changed", _("Alert rule changed")
    ALERT_RULE_REMOVED = "alert_rule.removed", _("Alert rule deleted")
    DESTINATION_CREATED = "destination.created", _("Destination created")
    DESTINATION_CHANGED = "destination.changed", _("Destination changed")
    DESTINATION_REMOVED = "destination.removed", _("Destination deleted")
