from django.db import models

from skillops import clock
from skillops.accounts.models import Project, User
from skillops.review.models import Verdict


class Case(models.Model):
    """A request with its right answer. It holds all that it needs, so it outlives its trace."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="cases")
    request = models.TextField()
    history = models.JSONField(default=list)  # as in `suspects.models.Choice`
    candidates = models.JSONField(default=list)  # empty is the whole catalogue
    expected_skill = models.TextField(blank=True)  # empty where none should be called
    expected_params = models.TextField(blank=True)  # JSON text; empty is not scored
    # For a negative case, the skill that must keep away, in whose set it is listed.
    negative_for = models.TextField(blank=True)
    note = models.TextField(blank=True)
    digest = models.CharField(max_length=64)  # of the request, history and candidates
    verdict = models.ForeignKey(Verdict, models.SET_NULL, null=True, related_name="cases")
    trace_id = models.TextField(blank=True)
    user_id = models.TextField(blank=True)  # the end user who said it
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=clock.now)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_case_per_request")]

    def __str__(self) -> str:
        return self.request[:80]
