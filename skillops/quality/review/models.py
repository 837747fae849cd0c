from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import AuditActions, Project, User
from skillops.quality.suspects.models import Choice


class Verdict(Choice):
    """A member's answer to whether one routing choice was right. An undone verdict keeps its row."""

    class Kind(models.TextChoices):
        CORRECT = "correct", _("Correct")
        WRONG_SKILL = "wrong_skill", _("Should have been another skill")
        NO_SKILL = "no_skill", _("No skill should have been called")
        WRONG_PARAMS = "wrong_params", _("Right skill, wrong params")

    class Cause(models.TextChoices):  # why the choice was wrong, as the member sees it
        DESCRIPTION = "description", _("Unclear description")
        ROUTING = "routing", _("Routing logic")
        LABEL = "label", _("Wrong label")  # the router was right, and a case's expected answer was wrong

    project = models.ForeignKey(Project, models.CASCADE, related_name="verdicts")
    kind = models.CharField(max_length=16, choices=Kind)
    expected_skill = models.TextField(blank=True)  # set for every kind; empty if no skill was needed
    expected_params = models.TextField(blank=True)  # JSON text
    cause = models.CharField(max_length=16, choices=Cause, blank=True)
    note = models.TextField(blank=True)
    batch = models.CharField(max_length=32)  # a random id shared by the verdicts given in one action
    by = models.ForeignKey(User, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=clock.now)
    undone_at = models.DateTimeField(null=True)
    sampled = models.BooleanField(default=False)  # judged as part of the random sample; see `rate.py`

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "trace_id", "span_id"],
                condition=models.Q(undone_at=None),
                name="one_standing_verdict_per_choice",
            )
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.trace_id} {self.span_id}"


MISROUTES = (Verdict.Kind.WRONG_SKILL, Verdict.Kind.NO_SKILL)


class CaseVerdict(models.Model):
    """A member's verdict on what the router under test chose for a failing case."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="case_verdicts")
    case = models.ForeignKey("evals.Case", models.CASCADE, related_name="+")
    skill = models.TextField(blank=True)  # what the router chose
    kind = models.CharField(max_length=16, choices=Verdict.Kind)
    expected_skill = models.TextField(blank=True)
    # The case's fields that the verdict corrected, as `audit.changes` gives them. Empty if it corrected none.
    corrected = models.JSONField(default=dict)
    cause = models.CharField(max_length=16, choices=Verdict.Cause, blank=True)
    note = models.TextField(blank=True)
    batch = models.CharField(max_length=32, unique=True)  # a random id, as in `Verdict.batch`
    by = models.ForeignKey(User, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=clock.now)
    undone_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.kind} case {self.case_id}"


class Lease(models.Model):
    """The queue item that a member has open. Nobody else is given the item until the lease ends."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="review_leases")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    item = models.CharField(max_length=64)  # a `ReviewItem.key`
    until = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_lease_per_reviewer")]

    def __str__(self) -> str:
        return f"{self.user} has {self.item}"


class ReviewAudit(AuditActions):
    VERDICT_UNDONE = "verdict.undone", _("Verdict undone")
