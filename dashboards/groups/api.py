"""The API for groups: named lists of end users that whitelists share."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.api_views import GovernanceView
from dashboards.registry.serializers import ReasonSerializer
from dashboards.rollouts.serializers import (
    AwaitingApprovalSerializer,
    IdListOptions,
    OutcomeSerializer,
    UserIdsField,
    awaiting_approval_response,
    outcome_fields,
)
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.rollouts import groups
from skillops.rollouts.whitelists import id_lists

TAGS = ["rollouts"]


class GroupSerializer(serializers.Serializer):
    name = serializers.CharField()
    members = UserIdsField()
    revision = serializers.IntegerField()


class ChangedGroupSerializer(GroupSerializer, OutcomeSerializer):
    """The group after the request."""


class GroupMembersSerializer(GroupSerializer, ReasonSerializer, IdListOptions):
    revision = serializers.IntegerField(
        required=False, help_text="The group's `revision` as you read it. 409 if it has changed."
    )


class Groups(GovernanceView):
    @extend_schema(
        tags=TAGS, operation_id="groups_list", parameters=[Paging], responses=page_schema(GroupSerializer)
    )
    def get(self, request: Request) -> Response:
        """The project's groups."""
        return page(request, self.project.user_groups.all(), GroupSerializer)

    @extend_schema(
        tags=TAGS,
        request=GroupMembersSerializer,
        responses={200: ChangedGroupSerializer, 202: AwaitingApprovalSerializer},
    )
    def post(self, request: Request) -> Response:
        """Create a group or change its members. Additions need approval if a high-risk rollout uses it."""
        body = validated(GroupMembersSerializer, request.data)
        parsed = id_lists.parse(body["members"], column=body["column"], field="members")
        result = groups.set_members(
            actor=self.actor,
            name=body["name"],
            members=parsed.ids,
            mode=body["mode"],
            revision=body.get("revision"),
            reason=body["reason"],
        )
        if response := awaiting_approval_response(result, parsed.notes):
            return response
        group = groups.named(self.project, body["name"])
        return Response({**GroupSerializer(group).data, **outcome_fields(result, parsed.notes)})


class GroupDetail(GovernanceView):
    @extend_schema(tags=TAGS, responses=GroupSerializer)
    def get(self, request: Request, name: str) -> Response:
        """One group."""
        return Response(GroupSerializer(groups.named(self.project, name)).data)

    @extend_schema(tags=TAGS, parameters=[ReasonSerializer], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Remove a group that no skill or pending change request uses."""
        groups.remove(actor=self.actor, name=name, **validated(ReasonSerializer, request.query_params))
        return Response(status=204)
