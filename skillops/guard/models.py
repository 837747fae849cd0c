from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import AuditActions
from skillops.core import environment_names
from skillops.registry.models import Skill


class Look(models.Model):
    """A release's check schedule: when the guard last looked, and will next. Assessments are never stored."""

    skill = models.ForeignKey(Skill, models.CASCADE, related_name="looks")
    environment = models.CharField(
        max_length=environment_names.MAX_LENGTH, default=environment_names.PRODUCTION
    )
    revision = models.PositiveIntegerField()  # the skill's revision then; a newer one makes a check due
    at = models.DateTimeField(null=True)  # the time of the last check that could read the calls
    next_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["skill", "environment"], name="one_look_per_release")]

    def __str__(self) -> str:
        return f"{self.skill} at {self.at}"


class GuardAudit(AuditActions):
    SKILL_FOUND_WORSE = "skill.found_worse", _("Found worse by the guard")
