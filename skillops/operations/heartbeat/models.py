from django.db import models

HEARTBEAT_EVERY_S = 10


class Pulse(models.Model):
    """The heartbeat: a single row that says when any worker last ran a task."""

    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.at.isoformat()
