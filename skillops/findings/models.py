from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import AuditActions, Project, User

MAX_STEPS = 6
MAX_RESULT_BYTES = 32 * 1024


class Thresholds(models.Model):
    """The limits for `too_many_steps` and `oversized_result`. A project without a row has the defaults."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="+")
    max_steps = models.PositiveIntegerField(default=MAX_STEPS)  # calls in one trace
    max_result_bytes = models.PositiveIntegerField(default=MAX_RESULT_BYTES)

    def __str__(self) -> str:
        return f"{self.max_steps} steps, {self.max_result_bytes} bytes"


class Mute(models.Model):
    """One kind of finding, hidden for one skill. The findings are still computed and stored."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="mutes")
    skill = models.CharField(max_length=256)  # a name from traffic, which need not be registered
    kind = models.CharField(max_length=32)
    reason = models.TextField(blank=True)
    muted_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=clock.now)

    class Meta:
        ordering = ["skill", "kind"]
        constraints = [models.UniqueConstraint(fields=["project", "skill", "kind"], name="one_mute_per_kind")]

    def __str__(self) -> str:
        return f"{self.kind} of {self.skill}"


class FindingAudit(AuditActions):
    FINDING_MUTED = "finding.muted", _("Finding muted")
    FINDING_UNMUTED = "finding.unmuted", _("Finding unmuted")
    FINDING_THRESHOLDS_CHANGED = "finding.thresholds_changed", _("Finding thresholds changed")
