"""A project's members, and the invitations that add them."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts import addresses, invitations, members, users
from skillops.accounts.models import Role, User
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.paging import Paging, computed_page, page, page_schema, validated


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
        required=False, allow_blank=True, max_length=100, help_text="Whom it is for."
    )
    days = serializers.IntegerField(
        write_only=True, min_value=1, max_value=invitations.MAX_DAYS, default=invitations.DEFAULT_DAYS
    )
    invited_by = serializers.CharField(read_only=True)
    expires_at = serializers.DateTimeField(read_only=True)


class NewInvitationSerializer(InvitationSerializer):
    url = serializers.CharField(read_only=True, help_text="Shown this once.")


class Members(ProjectView):
    @extend_schema(tags=["members"], parameters=[Paging], responses=page_schema(MemberSerializer))
    def get(self, request: Request) -> Response:
        """The people and machine accounts of the project, by name."""
        return computed_page(request, users.members(self.project), MemberSerializer, lambda row: row[0].id)


class MemberDetail(ProjectView):
    @extend_schema(tags=["members"], request=RoleChangeSerializer, responses=MemberSerializer)
    def patch(self, request: Request, user_id: int) -> Response:
        """Change a person's role. The last admin stays one."""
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
        """Make a link with which one person joins the project."""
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
