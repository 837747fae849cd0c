import copy
from typing import Any, NoReturn

import msgspec
from django.db import IntegrityError, models
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts.models import AuditActions, Project, User
from skillops.core import environment_names
from skillops.core.environment_names import PRODUCTION
from skillops.definitions import names
from skillops.definitions.manifest import Behaviour
from skillops.registry.release import Release

ADOPTED = "(traffic)"  # the `source` of a version that was adopted from traffic
# The `source` of a version that was made from another, and not pushed.
REWORDED = "(description help)"
EDITED = "(edit)"


class Catalogue(models.Model):
    """A project's revision counter and baseline date. Unlike the glossary's catalogue, it has no skills."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="catalogue")
    # Raised by any change that may affect an assignment, so that it can key caches and ETags.
    revision = models.PositiveBigIntegerField(default=0)
    baseline_at = models.DateTimeField(null=True)  # when the baseline was recorded
    # The environments, such as staging, in which an admin has asked for approvals as in production.
    protected_environments = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"{self.project} at {self.revision}"


class Skill(models.Model):
    """A registered skill. An instance holds one environment's release: production's, as it is loaded."""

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

    environment = PRODUCTION
    governed_by = PRODUCTION  # whose release this is: `environment` if that has one of its own

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_skill_per_name")]

    def __str__(self) -> str:
        return self.name

    def save(self, **options: Any) -> None:
        if self.environment != PRODUCTION:
            raise IntegrityError("saving this would replace production's release")
        super().save(**options)

    def refresh_from_db(self, *args: Any, **options: Any) -> None:
        super().refresh_from_db(*args, **options)
        if self.environment != PRODUCTION:
            self._take_release(EnvironmentRelease.named(self.environment).filter(skill=self).first())

    def in_environment(self, environment: str) -> "Skill":
        """This skill with the release that governs an environment, given by its canonical name."""
        if environment == self.environment:
            return self
        skill = self.bound_to(environment, None)
        skill.refresh_from_db(fields=["stored_release", "revision", "restorable"])
        return skill

    def bound_to(self, environment: str, row: "EnvironmentRelease | None") -> "Skill":
        """Like `in_environment`, for production's instance and a row that is already loaded."""
        skill = copy.copy(self)
        skill.__dict__.pop("_prefetched_objects_cache", None)  # it may hold production's events
        skill.environment = environment
        skill._take_release(row)
        return skill

    def _take_release(self, row: "EnvironmentRelease | None") -> None:
        if row and row.stored_release is not None:
            self.governed_by, self.revision = self.environment, row.revision
            self.stored_release, self.restorable = row.stored_release, row.restorable
        else:
            # The sum keeps rising as an environment leaves and rejoins production, so no revision repeats.
            self.governed_by, self.revision = PRODUCTION, self.revision + (row.revision if row else 0)

    @property
    def follows_production(self) -> bool:
        """Whether this is another environment, which has no release of its own."""
        return self.environment != self.governed_by

    @property
    def other_environment(self) -> str:
        """The environment, or "" for production, which links and messages leave out."""
        return "" if self.environment == PRODUCTION else self.environment

    @property
    def title(self) -> str:
        return f"{self.name} ({self.environment})" if self.other_environment else self.name

    @property
    def subject(self) -> str:
        return f"skill:{self.name}"  # as the `subject` of an audit entry

    @property
    def release(self) -> Release:
        return msgspec.convert(self.stored_release, Release)


class EnvironmentRelease(models.Model):
    """A skill's release in an environment other than production. The fields are as in `Skill`."""

    skill = models.ForeignKey(Skill, models.CASCADE, related_name="environment_releases")
    environment = models.CharField(max_length=environment_names.MAX_LENGTH)
    stored_release = models.JSONField(null=True)  # null once the environment follows production again
    revision = models.PositiveIntegerField()
    restorable = models.JSONField(default=dict)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["skill", "environment"], name="one_release_per_environment")
        ]

    def __str__(self) -> str:
        return f"{self.skill} in {self.environment}"

    @classmethod
    def named(cls, environment: str) -> models.QuerySet["EnvironmentRelease"]:
        # No stored name is unprintable, and PostgreSQL refuses a NUL even in a query.
        return (
            cls.objects.filter(environment=environment) if environment.isprintable() else cls.objects.none()
        )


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
