from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import AuditActions, Project
from skillops.core.jobs import RetriedJob


class Currency(models.TextChoices):
    USD = "USD", _("US dollars")
    CNY = "CNY", _("Yuan")


class Price(models.Model):
    """A project's own price for a model, per million tokens. It overrides the built-in table."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="prices")
    model = models.CharField(max_length=256)  # in lower case
    currency = models.CharField(max_length=3, choices=Currency, default=Currency.USD)
    # The exchange rate when the price was set, so that a later change of the setting leaves this price alone.
    units_per_dollar = models.FloatField(default=1)
    input = models.FloatField()
    output = models.FloatField()
    cached_input = models.FloatField(null=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["model"]
        constraints = [models.UniqueConstraint(fields=["project", "model"], name="one_price_per_model")]

    def __str__(self) -> str:
        return self.model

    @property
    def yuan_per_dollar(self) -> float | None:
        return self.units_per_dollar if self.currency == Currency.CNY else None


class ErrorClass(models.TextChoices):
    PARAM = "param", _("Parameter")
    PERMISSION = "permission", _("Permission")
    BUSINESS = "business", _("Business")
    SYSTEM = "system", _("System")


class ErrorRule(models.Model):
    """Gives a class to the error codes that match a shell-style pattern, ahead of the built-in rules."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="error_rules")
    pattern = models.CharField(max_length=200)
    error_class = models.CharField(max_length=16, choices=ErrorClass)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "pattern"], name="one_class_per_pattern")]

    def __str__(self) -> str:
        return self.pattern


class ServerTool(models.Model):
    """The skill that an MCP server's tool counts as, in one environment. See `servers`."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="server_tools")
    tool = models.TextField()
    server = models.TextField()
    environment = models.TextField(blank=True)
    skill = models.TextField()

    class Meta:
        ordering = ["id"]
        # The project's lock keeps rows unique. An index of all three texts could exceed PostgreSQL's limit.
        indexes = [models.Index(fields=["project", "tool"], name="server_tools_by_name")]

    def __str__(self) -> str:
        return f"{self.tool} on {self.server}"


class UnlinkedGateway(models.Model):
    """Marks a project whose gateway has had a call with no trace context. Only then are calls paired."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="+")

    def __str__(self) -> str:
        return str(self.project_id)


class ResettlementState(models.TextChoices):  # "resettlement" is the stored name for reprocessing
    RUNNING = "running", _("Running")
    DONE = "done", _("Done")
    REPLACED = "replaced", _("Replaced by a later request")
    FAILED = "failed", _("Failed")


class Resettlement(RetriedJob):
    """A reprocessing job: it assembles stored traces again, under the project's current prices and rules."""

    UNFINISHED = models.Q(state=ResettlementState.RUNNING)
    FAILED = {"state": ResettlementState.FAILED}
    COMPARED_FIELDS = ("after_hour", "after_trace_id")  # an update fails if another worker has moved these
    MAX_ATTEMPTS = 6  # for one chunk of traces that keeps failing or killing the worker

    project = models.ForeignKey(Project, models.CASCADE, related_name="resettlements")
    # The job covers the traces with a span that starts in [start_us, end_us). Null is no bound.
    start_us = models.BigIntegerField(null=True)
    end_us = models.BigIntegerField(null=True)
    state = models.CharField(
        max_length=16, choices=ResettlementState, default=ResettlementState.RUNNING, db_index=True
    )
    requested_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True)

    # When the job began. Spans stored later are skipped: they have the new rules, and may never stop coming.
    stored_before_ns = models.BigIntegerField(null=True)
    total_spans = models.BigIntegerField(null=True)
    done_spans = models.BigIntegerField(default=0)
    # The job resumes after this hour and trace, in the order of the spans table.
    after_hour = models.BigIntegerField(default=0)
    after_trace_id = models.TextField(blank=True)
    stale_hours = models.JSONField(default=list)  # hours whose rollups are still to be rebuilt

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.id} ({self.state})"

    @property
    def progress(self) -> float:
        if self.state == ResettlementState.DONE:
            return 1
        return min(self.done_spans / self.total_spans, 0.99) if self.total_spans else 0


class TelemetryAudit(AuditActions):
    PRICE_SET = "price.set", _("Price set")
    PRICE_REMOVED = "price.removed", _("Price removed")
    ERROR_RULE_SET = "error_rule.set", _("Error rule set")
    ERROR_RULE_REMOVED = "error_rule.removed", _("Error rule removed")
    SERVER_RENAMED = "server.renamed", _("Server renamed")
    TOOL_ASSIGNED = "server.tool_assigned", _("Tool assigned to a skill")
    REPROCESSING_REQUESTED = "resettlement.requested", _("Reprocessing requested")
