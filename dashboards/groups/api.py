"""The API for groups: named lists of end users that whitelists share."""

from rest_framework import serializers
from rest_framework.fields import CharField, IntegerField
from rest_framework.response import Response

from dashboards.common.api_views import GovernanceView, Rows, endpoint, list_endpoint
from dashboards.registry.serializers import ReasonSerializer
from dashboards.rollouts.serializers import (
    AwaitingApprovalSerializer,
    IdListOptions,
    OutcomeSerializer,
    UserIdsField,
    awaiting_approval_response,
    outcome_fields,
)
from skillops.rollouts import groups
from skillops.rollouts.whitelists import id_lists

OPENAPI_TAG = "rollouts"


class GroupSerializer(serializers.Serializer):
    name = CharField()
    members = UserIdsField()
    revision = IntegerField(help_text="A counter of changes. Send it back to detect a concurrent change.")


class ChangedGroupSerializer(GroupSerializer, OutcomeSerializer):
    """The group after the request."""


class GroupMembersSerializer(GroupSerializer, ReasonSerializer, IdListOptions):
    revision = IntegerField(
        required=False, help_text="The group's `revision` as you read it. 409 if the group has changed since."
    )


class Groups(GovernanceView):
    @list_endpoint(GroupSerializer, operation_id="groups_list")
    def get(self) -> Rows:
        """The project's groups."""
        return self.project.user_groups.all()

    @endpoint({200: ChangedGroupSerializer, 202: AwaitingApprovalSerializer}, body=GroupMembersSerializer)
    def post(self) -> object:
        """Create a group or change its members. Adding to a high-risk rollout's group needs approval."""
        body = self.body
        id_list = id_lists.parse(body["members"], column=body["column"], field="members")
        result = groups.set_members(
            actor=self.actor,
            name=body["name"],
            members=id_list.ids,
            mode=body["mode"],
            revision=body.get("revision"),
            reason=body["reason"],
        )
        if response := awaiting_approval_response(result, id_list.notes):
            return response
        group = groups.named(self.project, body["name"])
        return Response({**GroupSerializer(group).data, **outcome_fields(result, id_list.notes)})


class GroupDetail(GovernanceView):
    @endpoint(GroupSerializer)
    def get(self, name: str) -> object:
        """One group."""
        return groups.named(self.project, name)

    @endpoint({204: None}, query=ReasonSerializer)
    def delete(self, name: str) -> None:
        """Remove a group that no skill or pending change request uses."""
        groups.remove(actor=self.actor, name=name, **self.query)
