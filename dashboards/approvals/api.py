"""Requests that wait for approval."""

from collections.abc import Callable
from typing import Any, ClassVar

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.assignment.api import EnforcementSerializer
from dashboards.evals.api import EvalEvidenceSerializer
from dashboards.guard.api import GuardOutlookSerializer, GuardReportSerializer
from dashboards.registry.api import ReleaseSerializer
from dashboards.registry.serializers import DiffSerializer
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField
from skillops.api.paging import Paging, keyset_page, page_schema, validated
from skillops.guard import skill_health
from skillops.rollouts import summaries
from skillops.rollouts.approvals import briefings, change_requests
from skillops.rollouts.approvals.audiences import UserList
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
        shown, next_cursor = keyset_page(found, **validated(Paging, request.query_params))
        results = ChangeSerializer(shown, many=True).data
        change_requests.record_read(self.actor, shown)
        return Response({"results": results, "next": next_cursor})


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


SHOWN = 60
WHEN = (
    "When they get the candidate: `now`, `held` (a switch is off), `planned` (at a later step of the plan) "
    "or `unplanned` (at a stage that needs another approval)."
)


class ReviewQuery(serializers.Serializer):
    all = serializers.BooleanField(
        default=False, help_text=f"Every user id, not the first {SHOWN} of a list."
    )


class RosterSerializer(serializers.Serializer):
    kind = serializers.CharField(help_text="`internal`, `whitelist` or `group`.")
    group = NullIfEmptyField()
    when = serializers.CharField(allow_null=True, help_text=f"{WHEN} Null for a change to a group.")
    size = serializers.IntegerField()
    added_count = serializers.SerializerMethodField()
    added = serializers.SerializerMethodField()
    kept = serializers.SerializerMethodField(help_text="Those who were on the list already.")
    inherited = serializers.BooleanField(help_text="Whether a new candidate takes over those in `kept`.")

    def get_added_count(self, roster: UserList) -> int:
        return len(roster.added)

    def get_added(self, roster: UserList) -> list[str]:
        return roster.added[: self.context["most"]]

    def get_kept(self, roster: UserList) -> list[str]:
        return roster.kept[: self.context["most"]]


class JoinedRolloutSerializer(serializers.Serializer):
    skill = serializers.CharField()
    release = ReleaseSerializer()
    risk = serializers.CharField()
    as_internal = serializers.BooleanField(help_text="Whether as internal users, or on the whitelist.")
    when = serializers.CharField(help_text=WHEN)


class LoweringSerializer(serializers.Serializer):
    before = serializers.CharField()
    after = serializers.CharField()
    at_full = serializers.BooleanField(help_text="Not on approval, but when the plan reaches `full`.")
    ends_approvals = serializers.BooleanField(help_text="Whether later changes would need no approval.")


class ReviewedVersionSerializer(serializers.Serializer):
    version = serializers.CharField(source="label")
    risk = serializers.CharField(help_text="What its definition declares.")
    author = NullIfEmptyField()
    registered_by = serializers.CharField()
    created_at = serializers.DateTimeField()


class TermsSerializer(serializers.Serializer):
    before = ReleaseSerializer()
    after = ReleaseSerializer(help_text="The approval also covers every step of its `plan`.")
    lowerings = LoweringSerializer(many=True, help_text="Each fall in the risk that governs the skill.")
    loosens_limits = serializers.BooleanField(
        help_text="Whether `after.limits` allow more than the version's present limits, or the defaults."
    )
    rated_versions = ReviewedVersionSerializer(many=True, help_text="Those that the rating would cover.")
    version = ReviewedVersionSerializer(allow_null=True, help_text="What people would get.")
    compared_with = serializers.CharField(allow_null=True, help_text="The stable version at the request.")
    diff = DiffSerializer(allow_null=True)


class AffectedCallerSerializer(serializers.Serializer):
    skill = serializers.CharField()
    distance = serializers.IntegerField(
        allow_null=True, help_text="In the last week's lineage, where 1 is direct. Null if not seen."
    )
    declared = serializers.BooleanField(help_text="Whether its definition names the skill in `depends_on`.")


class RecentHealthSerializer(serializers.Serializer):
    calls = serializers.IntegerField()
    success_rate = serializers.FloatField(allow_null=True)
    success_rate_excluding_business = serializers.FloatField(allow_null=True)
    fallback_rate = serializers.FloatField(allow_null=True)
    p95_ms = serializers.FloatField(allow_null=True)


class StandingSerializer(serializers.Serializer):
    skill = serializers.CharField()
    health = RecentHealthSerializer(
        allow_null=True,
        help_text="Over 24 hours. Null while calls cannot be read; `callers` then has only declared ones.",
    )
    condition = serializers.CharField(help_text="`healthy`, `degraded`, `failing` or `unknown`.")
    callers = AffectedCallerSerializer(many=True)
    guard = GuardReportSerializer()
    outlook = GuardOutlookSerializer()
    enforcement = EnforcementSerializer()


class ReviewSerializer(serializers.Serializer):
    change = ChangeSerializer()
    terms = TermsSerializer(allow_null=True, help_text="Null for a change to a group.")
    rosters = RosterSerializer(many=True, help_text="The whole lists of users, as approval leaves them.")
    joins = JoinedRolloutSerializer(many=True, help_text="For a group: the rollouts that name it.")
    standings = StandingSerializer(many=True, help_text="The skills at stake today. Empty once closed.")
    eval = EvalEvidenceSerializer(
        source="evidence", allow_null=True, help_text="For an open request that releases a version."
    )
    advice = serializers.ListField(
        child=serializers.CharField(), help_text="What has happened since the request, and what may surprise."
    )
    may_approve = serializers.BooleanField()
    objection = NullIfEmptyField(help_text="Why you may not approve this open change.")
    approvers = serializers.ListField(child=serializers.CharField(), help_text="Who may.")


class Review(ProjectView):
    @extend_schema(tags=TAGS, parameters=[ReviewQuery], responses=ReviewSerializer)
    def get(self, request: Request, change_id: int) -> Response:
        """What approving this request agrees to. A closed one is shown as it was asked."""
        most = None if validated(ReviewQuery, request.query_params)["all"] else SHOWN
        review = briefings.build(change_requests.find(self.project, change_id), self.actor)
        standings = skill_health.for_skills(self.project, review.affected_skills)
        return Response(
            ReviewSerializer(vars(review) | {"standings": standings}, context={"most": most}).data
        )
