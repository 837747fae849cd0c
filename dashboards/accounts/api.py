"""The API for projects, their members, invitations and tokens."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts import addresses, invitations, members, projects, rate_limits, tokens, users
from skillops.accounts.models import Role, User
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.paging import Paging, computed_page, page, page_schema, validated

RATE_LIMIT_HELP = "Requests per minute. Null is the server's default."


class MemberSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="user.id")
    name = serializers.CharField(source="user.username")
    role = serializers.ChoiceField(Role.choices)
    machine = serializers.BooleanField(source="user.is_machine")
    server_admin = serializers.BooleanField(
        source="user.is_superuser", help_text="An admin of every project."
    )

    def to_representation(self, instance: tuple[User, str]) -> dict[str, Any]:
        return super().to_representation({"user": instance[0], "role": instance[1]})


class ReasonSerializer(serializers.Serializer):
    reason = serializers.CharField(
        required=False, allow_blank=True, max_length=1000, help_text="For the audit log."
    )


class RoleChangeSerializer(ReasonSerializer):
    role = serializers.ChoiceField(Role.choices)


class InvitationSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    role = serializers.ChoiceField(Role.choices)
    note = serializers.CharField(
        required=False, allow_blank=True, max_length=100, help_text="Who the invitation is for."
    )
    days = serializers.IntegerField(
        write_only=True, min_value=1, max_value=invitations.MAX_DAYS, default=invitations.DEFAULT_DAYS
    )
    invited_by = serializers.CharField(read_only=True)
    expires_at = serializers.DateTimeField(read_only=True)


class NewInvitationSerializer(InvitationSerializer):
    url = serializers.CharField(read_only=True, help_text="Shown only in this response.")


class Members(ProjectView):
    @extend_schema(tags=["members"], parameters=[Paging], responses=page_schema(MemberSerializer))
    def get(self, request: Request) -> Response:
        """The people and machine accounts of the project, by name."""
        return computed_page(request, users.members(self.project), MemberSerializer, lambda row: row[0].id)


class MemberDetail(ProjectView):
    @extend_schema(tags=["members"], request=RoleChangeSerializer, responses=MemberSerializer)
    def patch(self, request: Request, user_id: int) -> Response:
        """Change a person's role. The last admin cannot be demoted."""
        change = validated(RoleChangeSerializer, request.data)
        user = members.change_role(actor=self.actor, user_id=user_id, **change)
        return Response(MemberSerializer((user, change["role"])).data)

    @extend_schema(tags=["members"], parameters=[ReasonSerializer], responses={204: None})
    def delete(self, request: Request, user_id: int) -> Response:
        """Take a member out of the project, and revoke their tokens and invitations."""
        members.remove(actor=self.actor, user_id=user_id, **validated(ReasonSerializer, request.query_params))
        return Response(status=204)


class Invitations(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=["members"], parameters=[Paging], responses=page_schema(InvitationSerializer))
    def get(self, request: Request) -> Response:
        """The invitations that are still open."""
        return page(request, invitations.pending(self.project), InvitationSerializer)

    @extend_schema(tags=["members"], request=InvitationSerializer, responses={201: NewInvitationSerializer})
    def post(self, request: Request) -> Response:
        """Create a link that lets one person join the project."""
        invitation, key = invitations.create(
            actor=self.actor, **validated(InvitationSerializer, request.data)
        )
        url = addresses.base_url_for(request._request) + addresses.route_path("join", key)
        return Response({**InvitationSerializer(invitation).data, "url": url}, 201)


class InvitationDetail(ProjectView):
    @extend_schema(tags=["members"], responses={204: None})
    def delete(self, request: Request, invitation_id: int) -> Response:
        """Revoke an invitation."""
        invitations.revoke(actor=self.actor, invitation_id=invitation_id)
        return Response(status=204)


class TokenSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    prefix = serializers.CharField(read_only=True)
    user = serializers.CharField(read_only=True)
    role = serializers.ChoiceField(Role.choices)
    label = serializers.CharField(required=False, allow_blank=True, max_length=100)  # type: ignore[assignment]
    machine = serializers.CharField(
        write_only=True,
        required=False,
        max_length=150,
        help_text="For admins: the machine account, new or existing, that gets this `runtime` token.",
    )
    created_at = serializers.DateTimeField(read_only=True)
    last_used_at = serializers.DateTimeField(read_only=True, allow_null=True, help_text="To the minute.")
    rate_limit = serializers.IntegerField(read_only=True, allow_null=True, help_text=RATE_LIMIT_HELP)


class TokenLimitSerializer(serializers.Serializer):
    rate_limit = serializers.IntegerField(
        allow_null=True, min_value=1, max_value=rate_limits.MAX_LIMIT, help_text=RATE_LIMIT_HELP
    )


class NewTokenSerializer(TokenSerializer):
    secret = serializers.CharField(read_only=True, help_text="Shown only in this response.")


class Tokens(ProjectView):
    write_right = Right.READ

    @extend_schema(tags=["tokens"], parameters=[Paging], responses=page_schema(TokenSerializer))
    def get(self, request: Request) -> Response:
        """Your active tokens. An admin sees everyone's."""
        return page(request, tokens.visible_to(self.actor), TokenSerializer)

    @extend_schema(tags=["tokens"], request=TokenSerializer, responses={201: NewTokenSerializer})
    def post(self, request: Request) -> Response:
        """Create a token for yourself, with your role or a lower one, or for a machine account."""
        fields = validated(TokenSerializer, request.data)
        if machine := fields.pop("machine", None):
            token, secret = members.issue_machine_token(actor=self.actor, name=machine, **fields)
        else:
            token, secret = tokens.issue_own(actor=self.actor, **fields)
        return Response({**TokenSerializer(token).data, "secret": secret}, 201)


class TokenDetail(ProjectView):
    write_right = Right.READ

    @extend_schema(tags=["tokens"], request=TokenLimitSerializer, responses=TokenSerializer)
    def patch(self, request: Request, token_id: int) -> Response:
        """As an admin, give a token a rate limit of its own."""
        self.actor.require(Right.ADMINISTER)
        fields = validated(TokenLimitSerializer, request.data)
        return Response(TokenSerializer(tokens.limit_as(actor=self.actor, token_id=token_id, **fields)).data)

    @extend_schema(tags=["tokens"], responses={204: None})
    def delete(self, request: Request, token_id: int) -> Response:
        """Revoke a token of yours, or as an admin anyone's."""
        tokens.revoke_as(actor=self.actor, token_id=token_id)
        return Response(status=204)


class ProjectSerializer(serializers.Serializer):
    name = serializers.CharField()
    slug = serializers.CharField(
        read_only=True, help_text="Identifies the project in page URLs. It never changes."
    )
    time_zone = serializers.CharField(
        required=False, help_text="An IANA name. A new project's default is UTC."
    )
    created_at = serializers.DateTimeField(read_only=True)


class CurrentProject(ProjectView):
    @extend_schema(tags=["projects"], responses=ProjectSerializer)
    def get(self, request: Request) -> Response:
        """The token's project."""
        return Response(ProjectSerializer(self.project).data)

    @extend_schema(tags=["projects"], request=ProjectSerializer, responses=ProjectSerializer)
    def patch(self, request: Request) -> Response:
        """Rename the project or change its time zone."""
        changes = validated(ProjectSerializer, request.data, partial=True)
        project = projects.update(project=self.project, by=self.actor.user, **changes)
        return Response(ProjectSerializer(project).data)


class Projects(ProjectView):
    @extend_schema(tags=["projects"], request=ProjectSerializer, responses={201: ProjectSerializer})
    def post(self, request: Request) -> Response:
        """Create an empty project. Only an admin of the whole server may."""
        project = projects.create_as(actor=self.actor, **validated(ProjectSerializer, request.data))
        return Response(ProjectSerializer(project).data, 201)
