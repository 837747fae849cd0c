from functools import cached_property

import msgspec
from django.db import models

from skillops.accounts.models import Project
from skillops.definitions.manifest import Behaviour
from skillops.telemetry.models import ServerTool

# The `source` of a version that a member adopted from a report, and of one that an upstream's change made.
REPORTED, UPSTREAM_CHANGE = "(gateway)", "(upstream change)"


class ReportedTool(models.Model):
    """One tool of one upstream server in one environment, as a gateway last reported it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="reported_tools")
    server_tool = models.OneToOneField(ServerTool, models.CASCADE, related_name="+")  # names its skill
    environment = models.TextField()  # the canonical name
    title = models.TextField(blank=True)
    definition = models.TextField()  # a `Behaviour` as JSON text, which keeps the order of its keys
    # Of the definition, and of the different one before it. See `tool_parts.fingerprint`.
    fingerprint = models.CharField(max_length=64)
    previous_fingerprint = models.CharField(max_length=64, blank=True)
    # [fingerprint, label] for each definition that it had, oldest first, and the version that stands for it.
    history = models.JSONField(default=list)
    default_version = models.TextField(blank=True)  # what gateways show while no version is stable
    # The params' schema as it was first reported or last released, as JSON. Any other is a change.
    accepted_schema = models.TextField(blank=True)
    is_listed = models.BooleanField(default=True)  # false once its server no longer lists it
    reported_at = models.DateTimeField()

    class Meta:
        ordering = ["server_tool_id"]

    def __str__(self) -> str:
        return str(self.server_tool)

    @property
    def skill(self) -> str:
        return self.server_tool.skill

    @property
    def server(self) -> str:
        return self.server_tool.server

    @property
    def version(self) -> str:
        """The label of the version that stands for the current definition, or ""."""
        return dict(self.history).get(self.fingerprint, "")

    @cached_property
    def behaviour(self) -> Behaviour:
        return msgspec.json.decode(self.definition, type=Behaviour)
