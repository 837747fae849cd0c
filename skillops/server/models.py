from django.db import models


class Pulse(models.Model):
    """One row: when a worker last ran a task."""

    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.at.isoformat()
