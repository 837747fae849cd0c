from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import AuditActions
from skillops.registry.models import Skill


class Look(models.Model):
    """A skill's check schedule: when the guard last looked, and will next. Assessments are never stored."""

    skill = models.OneToOneField(Skill, models.CASCADE, primary_key=True, related_name="look")
    revision = models.PositiveIntegerField()  # the skill's revision then; a newer one makes a check due
    at = models.DateTimeField(null=True)  # the time of the last check that could read the calls
    next_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.skill} at {self.at}"


class GuardAudit(AuditActions):
    SKILL_FOUND_WORSE = "skill.found_worse", _("Found worse by the guard")
