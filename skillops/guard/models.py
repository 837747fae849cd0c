from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import AuditActions
from skillops.registry.models import Skill


class Look(models.Model):
    """When the guard last looked at a skill. Verdicts are worked out afresh, and never stored here."""

    skill = models.OneToOneField(Skill, models.CASCADE, primary_key=True, related_name="look")
    revision = models.PositiveIntegerField()  # the skill's, so that a change is looked at without waiting
    at = models.DateTimeField(null=True)  # the last look that could read its evidence
    next_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.skill} at {self.at}"


class GuardAudit(AuditActions):
    SKILL_FOUND_WORSE = "skill.found_worse", _("Found worse by the guard")
