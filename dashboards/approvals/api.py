"""Requests that wait for approval."""

from collections.abc import Callable
from typing import Any, ClassVar

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField
from skillops.api.paging import Paging, keyset_page, page_schema, validated
from skillops.rollouts import summaries
from skillops.rollouts.approvals import briefings, change_requests
from skillops.rollouts.models import Change

TAGS = ["approvals"]


class ChangeSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    state = serializers.CharField(help_text="`pending`, `approved`, `rejected`, `withdrawn` or `void`.")
    skill = serializers.CharField(allow_null=True)
    group = NullIfEmptyField()
    action = serializers.CharField()
    summary = serializers.SerializerMethodField()
    effect = serializers.SerializerMethodField(help_text="What approval changes, as the audit log has it.")
    updates = serializers.SerializerMethodField(help_text="The later changes that made it cover more.")
    risk = serializers.CharField()
    reason = serializers.CharField()
    requested_by = serializers.CharField()
    requested_at = serializers.DateTimeField()
    closed_by = serializers.CharField(allow_null=True)
    closed_at = serializers.DateTimeField(allow_null=True)
    comment = serializers.CharField()

    def get_summary(self, change: Change) -> str:
        return summaries.request(change)

    def get_updates(self, change: Change) -> list[str]:
        return [summaries.update(one) for one in change.updates]

    @extend_schema_field(OpenApiTypes.OBJECT)
    def get_effect(self, change: Change) -> dict[str, Any]:
        return summaries.request_details(change)


class ChangeQuery(Paging):
    state = serializers.ChoiceField(Change.State.values, required=False)
    skill = serializers.CharField(required=False)
    requested_by = serializers.CharField(required=False)
    waiting_for = serializers.ChoiceField(
        ["me", "others"], required=False, help_text="Open requests that you may approve, or may not."
    )


class CommentSerializer(serializers.Serializer):
    comment = serializers.CharField(default="", allow_blank=True, max_length=2000)


class ApprovalSerializer(CommentSerializer):
    updates_read = serializers.IntegerField(
        required=False,
        min_value=0,
        help_text="How many `updates` the request had when you read it. 409 if it has more now.",
    )


class Changes(ProjectView):
    @extend_schema(
        tags=TAGS,
        operation_id="changes_list",
        parameters=[ChangeQuery],
        responses=page_schema(ChangeSerializer),
    )
    def get(self, request: Request) -> Response:
        """Requests, newest first."""
        query, found = validated(ChangeQuery, request.query_params), change_requests.in_project(self.project)
        if "state" in query:
            found = found.filter(state=query["state"])
        if "skill" in query:
            found = found.filter(skill__name=query["skill"])
        if "requested_by" in query:
            found = found.filter(requested_by__username=query["requested_by"])
        if "waiting_for" in query:
            own, others = briefings.split_pending(self.actor)
            found = found.filter(pk__in=[one.pk for one in (own if query["waiting_for"] == "me" else others)])
        shown, following = keyset_page(found, **validated(Paging, request.query_params))
        results = ChangeSerializer(shown, many=True).data
        change_requests.record_read(self.actor, shown)
        return Response({"results": results, "next": following})


class ChangeDetail(ProjectView):
    @extend_schema(tags=TAGS, responses=ChangeSerializer)
    def get(self, request: Request, change_id: int) -> Response:
        """One request."""
        change = change_requests.find(self.project, change_id)
        change_requests.record_read(self.actor, [change])
        return Response(ChangeSerializer(change).data)


class Closing(ProjectView):
    write_right = Right.APPROVE
    close: ClassVar[Callable[..., Change]]
    body: ClassVar[type[CommentSerializer]] = CommentSerializer

    @extend_schema(tags=TAGS, request=CommentSerializer, responses=ChangeSerializer)
    def post(self, request: Request, change_id: int) -> Response:
        body = validated(self.body, request.data)
        return Response(
            ChangeSerializer(type(self).close(actor=self.actor, change_id=change_id, **body)).data
        )


@extend_schema_view(post=extend_schema(request=ApprovalSerializer))
class Approve(Closing):
    """Apply the change. Its requester and the version's author get 403, and a closed change is 409."""

    close = change_requests.approve
    body = ApprovalSerializer


class Reject(Closing):
    """Close the change without applying it."""

    close = change_requests.reject


class Withdraw(Closing):
    """Take back a request of your own."""

    write_right = Right.EDIT
    close = change_requests.withdraw
