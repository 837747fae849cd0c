"""The API for projects, their members, invitations and tokens."""

from typing import Any

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, IntegerField
from rest_framework.response import Response

from dashboards.common.api_views import AdminView, FeatureView, Rows, endpoint, list_endpoint
from skillops.accounts import addresses, invitations, members, projects, rate_limits, tokens, users
from skillops.accounts.models import Role, User
from skillops.accounts.roles import Right
from skillops.api.fields import NullIfEmptyField

OPENAPI_TAG = "members"
RATE_LIMIT_HELP = "Requests per minute. Null means the server's default."


class MemberSerializer(serializers.Serializer):
    id = IntegerField(source="user.id")
    name = CharField(source="user.username")
    role = serializers.ChoiceField(Role.choices)
    machine = BooleanField(source="user.is_machine", help_text="Is a machine account.")
    server_admin = BooleanField(source="user.is_superuser", help_text="Is an admin of every project.")

    def to_representation(self, instance: tuple[User, str]) -> dict[str, Any]:
        return super().to_representation({"user": instance[0], "role": instance[1]})


class ReasonSerializer(serializers.Serializer):
    reason = CharField(required=False, allow_blank=True, max_length=1000, help_text="For the audit log.")


class RoleChangeSerializer(ReasonSerializer):
    role = serializers.ChoiceField(Role.choices)


class InvitationSerializer(serializers.Serializer):
    id = IntegerField(read_only=True)
    role = serializers.ChoiceField(Role.choices)
    note = CharField(required=False, allow_blank=True, max_length=100, help_text="Who the invitation is for.")
    days = IntegerField(
        write_only=True, min_value=1, max_value=invitations.MAX_DAYS, default=invitations.DEFAULT_DAYS
    )
    invited_by = CharField(read_only=True)
    expires_at = DateTimeField(read_only=True)


class NewInvitationSerializer(InvitationSerializer):
    url = CharField(read_only=True, help_text="Shown only in this response.")


class Members(FeatureView):
    @list_endpoint(MemberSerializer, key=lambda row: row[0].id)
    def get(self) -> Rows:
        """The people and machine accounts of the project, by name."""
        return users.members(self.project)


class MemberDetail(FeatureView):
    @endpoint(MemberSerializer, body=RoleChangeSerializer)
    def patch(self, user_id: int) -> object:
        """Change a person's role. The last admin cannot be demoted."""
        user = members.change_role(actor=self.actor, user_id=user_id, **self.body)
        return (user, self.body["role"])

    @endpoint({204: None}, query=ReasonSerializer)
    def delete(self, user_id: int) -> None:
        """Take a member out of the project, and revoke their tokens and invitations."""
        members.remove(actor=self.actor, user_id=user_id, **self.query)


class Invitations(AdminView):
    @list_endpoint(InvitationSerializer)
    def get(self) -> Rows:
        """The invitations that are still open."""
        return invitations.pending(self.project)

    @endpoint({201: NewInvitationSerializer}, body=InvitationSerializer)
    def post(self) -> object:
        """Create a link that lets one person join the project."""
        invitation, key = invitations.create(actor=self.actor, **self.body)
        url = addresses.base_url_for(self.request) + addresses.route_path("join", key)
        return Response({**InvitationSerializer(invitation).data, "url": url}, 201)


class InvitationDetail(FeatureView):
    @endpoint({204: None})
    def delete(self, invitation_id: int) -> None:
        """Revoke an invitation."""
        invitations.revoke(actor=self.actor, invitation_id=invitation_id)


class TokenSerializer(serializers.Serializer):
    id = IntegerField(read_only=True)
    prefix = CharField(read_only=True, help_text="The start of the secret, by which to recognise the token.")
    user = CharField(read_only=True)
    role = serializers.ChoiceField(Role.choices)
    label = CharField(required=False, allow_blank=True, max_length=100)  # type: ignore[assignment]
    environment = NullIfEmptyField(
        required=False,
        allow_blank=True,
        help_text="The only environment whose rules it reads and changes, and which its traffic gets.",
    )
    machine = CharField(
        write_only=True,
        required=False,
        max_length=150,
        help_text="For admins: the machine account, new or existing, that gets this `runtime` token.",
    )
    created_at = DateTimeField(read_only=True)
    last_used_at = DateTimeField(read_only=True, allow_null=True, help_text="To the minute.")
    rate_limit = IntegerField(read_only=True, allow_null=True, help_text=RATE_LIMIT_HELP)


class TokenRateLimitSerializer(serializers.Serializer):
    rate_limit = IntegerField(
        allow_null=True, min_value=1, max_value=rate_limits.MAX_LIMIT, help_text=RATE_LIMIT_HELP
    )


class NewTokenSerializer(TokenSerializer):
    secret = CharField(read_only=True, help_text="Shown only in this response.")


class Tokens(FeatureView):
    write_right = Right.READ  # any member may manage their own tokens

    @list_endpoint(TokenSerializer, tags=["tokens"])
    def get(self) -> Rows:
        """Your active tokens. An admin sees everyone's."""
        return tokens.visible_to(self.actor)

    @endpoint({201: NewTokenSerializer}, body=TokenSerializer, tags=["tokens"])
    def post(self) -> object:
        """Create a token for yourself, in a role with no right that you lack, or for a machine account."""
        self.body["environment"] = self.body.get("environment") or ""
        if machine_name := self.body.pop("machine", None):
            token, secret = members.issue_machine_token(actor=self.actor, name=machine_name, **self.body)
        else:
            token, secret = tokens.issue_own(actor=self.actor, **self.body)
        return Response({**TokenSerializer(token).data, "secret": secret}, 201)


class TokenDetail(FeatureView):
    write_right = Right.READ  # any member may manage their own tokens

    @endpoint(TokenSerializer, body=TokenRateLimitSerializer, tags=["tokens"])
    def patch(self, token_id: int) -> object:
        """As an admin, give a token a rate limit of its own."""
        self.actor.require(Right.ADMINISTER)
        return tokens.set_rate_limit_as(actor=self.actor, token_id=token_id, **self.body)

    @endpoint({204: None}, tags=["tokens"])
    def delete(self, token_id: int) -> None:
        """Revoke one of your tokens. An admin may revoke anyone's token."""
        tokens.revoke_as(actor=self.actor, token_id=token_id)


class ProjectSerializer(serializers.Serializer):
    name = CharField()
    slug = CharField(read_only=True, help_text="Identifies the project in page URLs. It never changes.")
    time_zone = CharField(required=False, help_text="An IANA name. A new project's default is UTC.")
    created_at = DateTimeField(read_only=True)


class CurrentProject(FeatureView):
    @endpoint(ProjectSerializer, tags=["projects"])
    def get(self) -> object:
        """The token's project."""
        return self.project

    @endpoint(ProjectSerializer, body=ProjectSerializer, partial=True, tags=["projects"])
    def patch(self) -> object:
        """Rename the project or change its time zone."""
        return projects.update(project=self.project, by=self.actor.user, **self.body)


class Projects(FeatureView):
    @endpoint({201: ProjectSerializer}, body=ProjectSerializer, tags=["projects"])
    def post(self) -> object:
        """Create an empty project. This needs an admin of the whole server."""
        return projects.create_as(actor=self.actor, **self.body)
