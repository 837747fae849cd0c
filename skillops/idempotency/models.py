from django.db import models

from skillops.accounts.models import Project


class Claim(models.Model):
    """One call's hold on an idempotency key. It has only digests, and never the call's result.

    A key has several claims if one was released, or if replicas ran it while the server was away.
    """

    class State(models.TextChoices):  # a claim only moves down this list
        RUNNING = "running"
        UNKNOWN = "unknown"  # the call gave no answer, and may have taken effect
        RELEASED = "released"  # the call changed nothing. The row stays, to stop a request that was delayed
        FINISHED = "finished"

    project = models.ForeignKey(Project, models.CASCADE, related_name="claims")
    environment = models.TextField()
    key_digest = models.CharField(max_length=64)  # of the skill, the end user and the key
    holder = models.CharField(max_length=64)  # a random id of the call, which makes its requests repeatable
    user_digest = models.CharField(max_length=64, db_index=True)  # for erasure
    params_digest = models.CharField(max_length=64)
    state = models.CharField(max_length=16, choices=State)
    due = models.DateTimeField(db_index=True)  # a call that is still running after this has died

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "environment", "key_digest", "holder"], name="one_claim_for_each_call"
            )
        ]

    def __str__(self) -> str:
        return self.key_digest
