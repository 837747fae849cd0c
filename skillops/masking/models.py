import secrets

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import AuditActions, Project
from skillops.core.times import now_us


def new_key() -> str:
    return secrets.token_hex(32)


class Policy(models.Model):
    """A project's masking settings. The row is created when the project first needs its digest key."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="+")
    # Keys every mask's digest. If it leaks, guesses can be tested. If it is lost, masks cannot be searched.
    digest_key = models.CharField(max_length=64, default=new_key, editable=False)
    enabled = models.BooleanField(default=True)
    rules_off = models.JSONField(default=list)  # not the rules that are on, so that a new rule starts on
    keys = models.JSONField(default=list)  # further keys whose values are masked
    patterns = models.JSONField(default=list)  # RE2 patterns whose matches are masked
    exempt_keys = models.JSONField(default=list)  # keys whose values are never masked
    exempt_values = models.JSONField(default=list)  # never masked; `*` stands for any text

    def __str__(self) -> str:
        return f"masking of project {self.project_id}"


class Remasking(models.Model):
    """Pending work for traces in which a later span showed that some stored text is sensitive.

    The text's copies in suspects, verdicts and cases must be masked too. A row with no traces stands for a
    comment or note that has not been compared with its trace yet.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    at_us = models.BigIntegerField(default=now_us)
    trace_keys = models.JSONField(default=list)  # ClickHouse's hashes of the traces' ids
    hours = models.JSONField(default=list)  # the hours whose old, unmasked rows are still to be deleted

    def __str__(self) -> str:
        return f"remasking {self.pk} of project {self.project_id}"


class MaskingAudit(AuditActions):
    MASKING_CHANGED = "masking.changed", _("Masking changed")
