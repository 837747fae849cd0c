from datetime import datetime
from functools import cached_property

import msgspec
from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from skillops import clock
from skillops.accounts.models import AuditActions, AuditEntry, Project, User
from skillops.core import environment_names
from skillops.core.environment_names import PRODUCTION
from skillops.definitions import names
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release


class Group(models.Model):
    """A named list of end users, which rollouts use as their internal users or on their whitelists."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="user_groups")
    name = models.CharField(max_length=names.MAX_LENGTH)
    members = models.JSONField(default=list)  # end users' ids, sorted
    revision = models.PositiveIntegerField(default=1)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_group_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def subject(self) -> str:
        return f"group:{self.name}"  # as the `subject` of an audit entry


class Update(msgspec.Struct, frozen=True, kw_only=True):
    """A change that took effect while a request was pending, and widened what approving it would do."""

    entry: int  # the id of the change's audit entry, which `at`, `actor` and `action` are copied from
    at: datetime
    actor: str
    action: str
    target: str  # the name of the skill or group
    # Set if someone added users to the request without approval. Like its requester, they may not approve it.
    contributor_id: int | None = None


class Change(models.Model):
    """A change request: a change to a skill or a group that waits for a second person's approval."""

    class State(models.TextChoices):
        PENDING = "pending", _("Awaiting approval")
        APPROVED = "approved", pgettext_lazy("change", "Approved")
        REJECTED = "rejected", pgettext_lazy("change", "Rejected")
        WITHDRAWN = "withdrawn", pgettext_lazy("change", "Withdrawn")
        VOID = "void", pgettext_lazy("change", "Void")

    project = models.ForeignKey(Project, models.CASCADE, related_name="changes")
    skill = models.ForeignKey(Skill, models.CASCADE, null=True, related_name="changes")
    environment = models.CharField(max_length=environment_names.MAX_LENGTH, default=PRODUCTION)
    group = models.CharField(max_length=names.MAX_LENGTH, blank=True)  # its name; set if `skill` is null
    action = models.CharField(max_length=32, choices=Action)
    risk = models.CharField(max_length=16)  # the highest risk level that the change involves
    # Each is a stored release or a group's members. Approval applies `after` exactly. While the request is
    # pending, `store` rebases both on other changes.
    before = models.JSONField()
    after = models.JSONField()
    base = models.CharField(max_length=64)  # `lookups.precondition_digest` of the state it rests on
    stored_updates = models.JSONField(default=list)  # of `Update`s
    read_by = models.JSONField(default=dict)  # by approver's id: the number of updates at their last read
    promotion = models.JSONField(null=True)  # the evidence from another environment: see `guard.promotion`
    reason = models.TextField(blank=True)  # given by the requester
    requested_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    requested_at = models.DateTimeField(default=clock.now)
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    closed_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    closed_at = models.DateTimeField(null=True)
    comment = models.TextField(blank=True)  # given when the request was closed

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["project", "state"])]

    def __str__(self) -> str:
        return f"change {self.pk}"

    @property
    def subject(self) -> str:
        return self.skill.subject if self.skill else f"group:{self.group}"

    @cached_property
    def target(self) -> Skill | None:
        """The skill with the release that the request would change. `skill` always has production's."""
        return self.skill.in_environment(self.environment) if self.skill else None

    @property
    def updates(self) -> list[Update]:
        return msgspec.convert(self.stored_updates, list[Update])

    @property
    def contributor_ids(self) -> set[int]:
        """The members, other than its requester, who added users to the request."""
        contributors = {update.contributor_id for update in self.updates if update.contributor_id}
        return contributors - {self.requested_by_id}

    @property
    def releases(self) -> tuple[Release, Release]:
        return msgspec.convert(self.before, Release), msgspec.convert(self.after, Release)


class EnvironmentEvents(models.Manager["Event"]):
    """One environment's events: production's or, as `skill.events`, those of that skill's release."""

    def get_queryset(self) -> models.QuerySet["Event"]:
        skill = getattr(self, "instance", None)  # Django's related managers extend this class, and set it
        return super().get_queryset().filter(environment=skill.governed_by if skill else PRODUCTION)


class Event(models.Model):
    """One change to a skill's release (not an event sent to intake). Its audit entry says who and why."""

    skill = models.ForeignKey(Skill, models.CASCADE, related_name="events")
    environment = models.CharField(max_length=environment_names.MAX_LENGTH, default=PRODUCTION)
    entry = models.OneToOneField(AuditEntry, models.PROTECT, related_name="+")
    change = models.ForeignKey(Change, models.PROTECT, null=True, related_name="+")  # the approved request
    at = models.DateTimeField()
    action = models.CharField(max_length=32, choices=Action)
    before = models.JSONField()  # a `Release` as JSON, without its whitelist
    after = models.JSONField()  # a `Release` as JSON, without its whitelist

    objects = EnvironmentEvents()
    everywhere = models.Manager["Event"]()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.skill} {self.action}"

    @property
    def releases(self) -> tuple[Release, Release]:
        return msgspec.convert(self.before, Release), msgspec.convert(self.after, Release)

    @property
    def release(self) -> Release:
        return self.releases[1]  # after the change


class Fetch(models.Model):
    """When a runtime last read the rule of one skill, or the whole rule set."""

    class How(models.TextChoices):
        RULE_SET = "rule_set", _("Whole rule set")
        OFREP_BULK = "ofrep_bulk", _("OFREP, all skills")  # OpenFeature's remote evaluation protocol
        OFREP_FLAG = "ofrep_flag", _("OFREP, this skill")
        USER_TOOLS = "user_tools", _("One user's tools")

    project = models.ForeignKey(Project, models.CASCADE, related_name="fetches")
    skill = models.CharField(max_length=names.MAX_LENGTH, blank=True)  # empty for all skills
    environment = models.CharField(max_length=environment_names.MAX_LENGTH, default=PRODUCTION)
    how = models.CharField(max_length=16, choices=How)
    by = models.CharField(max_length=150)  # the username of the runtime's account
    at = models.DateTimeField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "skill", "environment"], name="one_fetch_per_environment"
            )
        ]

    def __str__(self) -> str:
        return f"{self.by} at {self.at}"


class Evidence(models.Model):
    """What the latest check of the traffic found about one skill in one environment. See `obedience`."""

    skill = models.ForeignKey(Skill, models.CASCADE, related_name="evidence")
    environment = models.CharField(max_length=environment_names.MAX_LENGTH)
    changed_at = models.DateTimeField()  # of the rule that the calls were compared with
    agents = models.JSONField(null=True)  # of `AgentEvidence`; null if the traffic could not be read

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["skill", "environment"], name="one_evidence_per_skill")
        ]

    def __str__(self) -> str:
        return f"{self.skill} in {self.environment}"


class RolloutAudit(AuditActions):
    GROUP_REMOVED = "group.removed", _("Group deleted")
    ENVIRONMENT_CHANGED = "environment.changed", _("Environment's approvals changed")
    CHANGE_REQUESTED = "change.requested", _("Approval requested")
    CHANGE_APPROVED = "change.approved", _("Change approved")
    CHANGE_REJECTED = "change.rejected", _("Change rejected")
    CHANGE_WITHDRAWN = "change.withdrawn", _("Change withdrawn")
    CHANGE_VOID = "change.void", _("Change voided")
