from datetime import timedelta
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib.auth.models import AbstractUser
from django.core.serializers.json import DjangoJSONEncoder
from django.db import IntegrityError, models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.core import environment_names


class Role(models.TextChoices):
    RUNTIME = "runtime", _("Runtime")
    VIEWER = "viewer", _("Viewer")
    EDITOR = "editor", _("Editor")
    APPROVER = "approver", _("Approver")
    ADMIN = "admin", _("Admin")


HUMAN_ROLES = [role for role in Role.values if role != Role.RUNTIME]


class User(AbstractUser):
    """A person or a machine account. A superuser is an admin of every project."""

    # A machine account has no password and only the runtime role, so admins may safely see its tokens.
    is_machine = models.BooleanField(default=False, db_default=False)

    @property
    def subject(self) -> str:
        return f"user:{self.username}"  # as the `subject` of an audit entry

    @property
    def has_credentials(self) -> bool:
        """Whether the account has a password or a linked identity, and so an owner who can sign in."""
        return self.has_usable_password() or Identity.objects.filter(user=self).exists()

    @property
    def is_suspended(self) -> bool:
        """Whether the sign-in provider has refused this person, or has not confirmed them for too long.

        Their tokens, sessions and password do not work until they sign in through the provider again.
        """
        if self.is_machine or not (identity := getattr(self, "identity", None)):
            return False
        overdue = timezone.now() - identity.confirmed_at > timedelta(days=settings.OIDC_GRACE_DAYS)
        return identity.refused or bool(settings.OIDC_ISSUER and overdue)


class Identity(models.Model):
    """Who a user is at the OpenID Connect provider."""

    user = models.OneToOneField(User, models.CASCADE, related_name="identity")
    issuer = models.CharField(max_length=255)  # the provider's URL
    subject = models.CharField(max_length=255)  # the provider's permanent id for the person
    confirmed_at = models.DateTimeField(default=timezone.now)  # by a sign-in, or by renewing the token
    refused = models.BooleanField(default=False)  # the provider refused the refresh token
    refresh_token = models.TextField(blank=True)  # encrypted; empty if the provider gave none
    asked_at = models.DateTimeField(null=True)  # the last attempt to renew the refresh token

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_identity")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


class Guess(models.Model):
    """A failed sign-in. `key` is a digest of the account, address or browser that it counts against."""

    key = models.CharField(max_length=64, db_index=True)
    at = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return self.key


class Project(models.Model):
    name = models.CharField(max_length=100, unique=True)
    slug = models.SlugField(max_length=110, unique=True, allow_unicode=True)
    time_zone = models.CharField(max_length=64, default="UTC")
    # Raised when stored traces must be assembled again, so that the new rows replace the old.
    generation = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)

    @property
    def subject(self) -> str:
        return f"project:{self.slug}"  # as the `subject` of an audit entry


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role_per_project")]

    def __str__(self) -> str:
        return f"{self.user} ({self.role})"


class Token(models.Model):
    """An API token. Only a digest of the secret is stored, with its first characters to recognise it by."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="tokens")
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    role = models.CharField(max_length=16, choices=Role)
    label = models.CharField(max_length=100, blank=True)  # its owner's note of what the token is for
    prefix = models.CharField(max_length=16)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
    last_used_at = models.DateTimeField(null=True)
    issued_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")  # null for a command
    revoked_at = models.DateTimeField(null=True)
    rate_limit = models.PositiveIntegerField(null=True)  # requests a minute; null is the server's default
    environment = models.CharField(max_length=environment_names.MAX_LENGTH, blank=True)  # empty for all

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.prefix

    @property
    def subject(self) -> str:
        return f"token:{self.prefix}"  # as the `subject` of an audit entry


class Invitation(models.Model):
    """A one-time link to join a project. Only a digest of the link's key is stored."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="invitations")
    role = models.CharField(max_length=16, choices=Role)
    note = models.CharField(max_length=100, blank=True)  # free text, such as whom the link is for
    digest = models.CharField(max_length=64, unique=True)
    invited_by = models.ForeignKey(User, models.CASCADE, related_name="invitations")
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)  # when it was accepted or revoked

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.subject

    @property
    def subject(self) -> str:
        return f"invitation:{self.pk}"  # as the `subject` of an audit entry

    @classmethod
    def pending(cls) -> models.QuerySet["Invitation"]:
        still_open = cls.objects.filter(closed_at=None, expires_at__gt=timezone.now())
        return still_open.select_related("project", "invited_by")


def _refuse_change(*args: Any, **kwargs: Any) -> NoReturn:
    raise IntegrityError("the audit log is append-only")


class AppendOnlyQuerySet(models.QuerySet["AuditEntry"]):
    update = delete = _refuse_change


class AuditEntry(models.Model):
    """Append-only. Triggers enforce that too, so a migration that rebuilds the table must add them back."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="audit_entries")
    at = models.DateTimeField(default=clock.now)
    actor = models.CharField(max_length=150)  # a user's name, `audit.COMMAND_LINE` or `audit.SERVER`
    user = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")  # the actor's account, if any
    action = models.CharField(max_length=64)  # a value of an `AuditActions` subclass
    subject = models.TextField()  # what was changed, as "kind:name"
    reason = models.TextField(blank=True)  # why, in the actor's words
    details = models.JSONField(default=dict, encoder=DjangoJSONEncoder)
    redacted_at = models.DateTimeField(null=True)  # when an erasure removed an end user from it

    objects = AppendOnlyQuerySet.as_manager()
    delete = _refuse_change

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.subject}"

    def save(self, **options: Any) -> None:
        if not self._state.adding:
            _refuse_change()
        options["force_insert"] = True
        super().save(**options)


class AuditActions(models.TextChoices):
    """Each app lists what it writes to the audit log in a subclass of this, in its `models` module.

    A value is "noun.verb" and is stored, so it never changes. The label is what the audit page shows.
    """


class AccountAudit(AuditActions):
    PROJECT_CREATED = "project.created", _("Project created")
    PROJECT_CHANGED = "project.changed", _("Project changed")
    MEMBER_ADDED = "member.added", _("Member added")
    MEMBER_ROLE_CHANGED = "member.role_changed", _("Role changed")
    MEMBER_REMOVED = "member.removed", _("Member removed")
    MEMBER_MADE_PERSON = "member.made_person", _("Machine account made a person")
    MEMBER_PASSWORD_LINK = "member.password_link", _("Password link printed")
    MEMBER_LINKED = "member.linked", _("Single sign-on connected")
    MEMBER_UNLINKED = "member.unlinked", _("Single sign-on disconnected")
    MEMBER_SUSPENDED = "member.suspended", _("Member suspended")
    MEMBER_RESUMED = "member.resumed", _("Member no longer suspended")
    INVITATION_CREATED = "invitation.created", _("Invitation created")
    INVITATION_ACCEPTED = "invitation.accepted", _("Invitation accepted")
    INVITATION_REVOKED = "invitation.revoked", _("Invitation revoked")
    TOKEN_CREATED = "token.created", _("Token created")
    TOKEN_REVOKED = "token.revoked", _("Token revoked")
    TOKEN_LIMITED = "token.limited", _("Token rate limit changed")
