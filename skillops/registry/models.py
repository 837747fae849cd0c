from typing import Any, NoReturn

import msgspec
from django.db import IntegrityError, models
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import AuditActions, Project, User
from skillops.definitions import names
from skillops.definitions.manifest import Behaviour
from skillops.registry.release import Release

ADOPTED = "(traffic)"  # the `source` of a version that was adopted from traffic


class Catalogue(models.Model):
    """A project's revision counter and baseline date. Unlike the glossary's catalogue, it has no skills."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="catalogue")
    # Raised by any change that may affect an assignment, so that it can key caches and ETags.
    revision = models.PositiveBigIntegerField(default=0)
    baseline_at = models.DateTimeField(null=True)  # when the baseline was recorded

    def __str__(self) -> str:
        return f"{self.project} at {self.revision}"


class Skill(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="skills")
    name = models.CharField(max_length=names.MAX_LENGTH)
    display_name = models.CharField(max_length=200, blank=True)
    owner = models.CharField(max_length=200, blank=True)
    systems = models.JSONField(default=list)  # names of the backend systems that the skill uses
    launch_date = models.DateField(null=True)
    created_at = models.DateTimeField(default=clock.now)
    # Only `rollouts.store` changes the next three fields.
    stored_release = models.JSONField(default=dict)  # a `Release` as JSON; read it through `release`
    revision = models.PositiveIntegerField(default=0)  # raised by each change to the release
    # Who turned each switch off, and so may undo that without approval: {switch: {"user": id, "at": time}}.
    restorable = models.JSONField(default=dict)
    reported_drift = models.TextField(blank=True)  # a line for each definition drift that was announced

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_skill_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def subject(self) -> str:
        return f"skill:{self.name}"  # as the `subject` of an audit entry

    @property
    def release(self) -> Release:
        return msgspec.convert(self.stored_release, Release)


def _refuse_change() -> NoReturn:
    raise IntegrityError("a version never changes")


class ImmutableQuerySet(models.QuerySet["Version"]):
    def update(self, **kwargs: Any) -> NoReturn:
        _refuse_change()


class Version(models.Model):
    """One immutable definition of a skill. `label` is its version string, such as 1.2.0."""

    skill = models.ForeignKey(Skill, models.CASCADE, related_name="versions")
    label = models.CharField(max_length=names.MAX_LENGTH)
    digest = models.CharField(max_length=64)  # SHA-256 of the definition
    risk = models.CharField(max_length=16)  # as the definition declares it; the skill's rating may differ
    # A `Behaviour` as JSON text. PostgreSQL's JSON type would reorder properties, which LLMs read in order.
    definition = models.TextField()
    source = models.TextField(blank=True)  # the file or route that it came from, or ADOPTED
    registered_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    author = models.CharField(max_length=254, blank=True)  # who wrote it, as named by a push from CI
    created_at = models.DateTimeField(default=clock.now)
    completed_at = models.DateTimeField(null=True)  # when a definition replaced what was adopted from traffic

    objects = ImmutableQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["skill", "label"], name="one_version_per_label")]

    def __str__(self) -> str:
        return self.label

    def save(self, **options: Any) -> None:
        if not self._state.adding:
            _refuse_change()
        super().save(**options)

    def complete(self, **fields: Any) -> None:
        """The one exception to immutability: an adopted version gets its real definition, once."""
        if not self.is_adopted:
            _refuse_change()
        for name, value in fields.items():
            setattr(self, name, value)
        self.completed_at = clock.now()
        super().save()

    @property
    def is_adopted(self) -> bool:
        return self.source == ADOPTED

    @property
    def behaviour(self) -> Behaviour:
        return msgspec.json.decode(self.definition, type=Behaviour)


class Sighting(models.Model):
    """One definition of a tool as spans showed it in one environment. `owners` finds its skill."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="sightings")
    tool = models.TextField()  # the name that models saw
    # A definition has a row with no server, and one for each server that ran a call chosen from it.
    server = models.TextField(blank=True)
    environment = models.TextField(blank=True)
    digest = models.CharField(max_length=64)  # see `ToolDefinition`
    offered = models.BooleanField()  # from a list of tools; otherwise from the span of the tool itself
    # Null for a part that the spans left out. Some senders list only their tools' names.
    description = models.TextField(null=True)  # noqa: DJ001
    parameters = models.TextField(null=True)  # noqa: DJ001 (JSON text, which keeps the order of its keys)
    first_us = models.BigIntegerField()  # when the first and the latest span that showed it started
    last_us = models.BigIntegerField()
    periods = models.TextField()  # when it was shown between those times; see `periods`
    # Hashes of the ids of two traces that showed it, for erasure.
    first_trace = models.CharField(max_length=64)
    last_trace = models.CharField(max_length=64)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "tool", "server", "environment", "digest", "offered"], name="one_sighting"
            )
        ]

    def __str__(self) -> str:
        return f"{self.tool} {self.digest}"


class RegistryAudit(AuditActions):
    VERSION_REGISTERED = "version.registered", _("Version registered")
    REGISTRY_BASELINE = "registry.baseline", _("Baseline recorded")
    SKILL_DESCRIBED = "skill.described", _("Skill details changed")
