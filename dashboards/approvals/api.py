"""The API for change requests, which wait for approval, and for confirming first ratings."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar

from django.http import QueryDict
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import (
    extend_schema,
    extend_schema_field,
    extend_schema_serializer,
    extend_schema_view,
)
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.assignment.api import EnforcementSerializer
from dashboards.drift.api import MAX_SKILLS
from dashboards.evals.api import EvalEvidenceSerializer
from dashboards.guard.api import GuardOutlookSerializer, GuardReportSerializer
from dashboards.registry.serializers import DiffSerializer, ReleaseSerializer
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField, OptionalTextField, StringListField
from skillops.api.paging import Paging, computed_page, keyset_page, page_schema, validated
from skillops.definitions.risk import RATINGS
from skillops.guard import reports
from skillops.rollouts import summaries
from skillops.rollouts.approvals import briefings, change_requests, first_ratings
from skillops.rollouts.approvals.briefings import UserList
from skillops.rollouts.models import Change

TAGS = ["approvals"]
MAX_IDS_SHOWN = 60


class ChangeSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    state = serializers.CharField(help_text="`pending`, `approved`, `rejected`, `withdrawn` or `void`.")
    skill = serializers.CharField(allow_null=True)
    group = NullIfEmptyField()
    action = serializers.CharField()
    summary = serializers.SerializerMethodField()
    effect = serializers.SerializerMethodField(
        help_text="What approving it changes, in the audit log's format."
    )
    updates = serializers.SerializerMethodField(
        help_text="Later changes that widened what this request covers."
    )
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
        return [summaries.update(update) for update in change.updates]

    @extend_schema_field(OpenApiTypes.OBJECT)
    def get_effect(self, change: Change) -> dict[str, Any]:
        return summaries.request_details(change)


class ChangeQuery(Paging):
    # Each `source` is the ORM lookup that the parameter filters by.
    state = serializers.ChoiceField(Change.State.values, required=False)
    skill = serializers.CharField(required=False, source="skill__name")
    requested_by = serializers.CharField(required=False, source="requested_by__username")
    waiting_for = serializers.ChoiceField(
        ["me", "others"],
        required=False,
        help_text="Only the pending requests that you may approve (`me`), or may not (`others`).",
    )


class CommentSerializer(serializers.Serializer):
    comment = OptionalTextField(max_length=2000)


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
        """Change requests, newest first."""
        filters = validated(ChangeQuery, request.query_params)
        limit, cursor = filters.pop("limit"), filters.pop("cursor")
        if waiting_for := filters.pop("waiting_for", None):
            for_me, for_others = briefings.split_pending(self.actor)
            filters["pk__in"] = [change.pk for change in (for_me if waiting_for == "me" else for_others)]
        changes = change_requests.in_project(self.project).filter(**filters)
        shown, next_cursor = keyset_page(changes, limit=limit, cursor=cursor)
        results = ChangeSerializer(shown, many=True).data
        change_requests.record_read(self.actor, shown)
        return Response({"results": results, "next": next_cursor})


class ChangeDetail(ProjectView):
    @extend_schema(tags=TAGS, responses=ChangeSerializer)
    def get(self, request: Request, change_id: int) -> Response:
        """One change request."""
        change = change_requests.find(self.project, change_id)
        change_requests.record_read(self.actor, [change])
        return Response(ChangeSerializer(change).data)


class ClosingView(ProjectView):
    write_right = Right.APPROVE
    close: ClassVar[Callable[..., Change]]
    body_serializer: ClassVar[type[CommentSerializer]] = CommentSerializer

    @extend_schema(tags=TAGS, request=CommentSerializer, responses=ChangeSerializer)
    def post(self, request: Request, change_id: int) -> Response:
        body = validated(self.body_serializer, request.data)
        change = type(self).close(actor=self.actor, change_id=change_id, **body)
        return Response(ChangeSerializer(change).data)


@extend_schema_view(post=extend_schema(request=ApprovalSerializer))
class Approve(ClosingView):
    """Apply the change. The requester and the version's author get 403. A closed request gets 409."""

    close = change_requests.approve
    body_serializer = ApprovalSerializer


class Reject(ClosingView):
    """Close the change request without applying it."""

    close = change_requests.reject


class Withdraw(ClosingView):
    """Withdraw your own change request."""

    write_right = Right.EDIT
    close = change_requests.withdraw


WHEN_HELP = (
    "When they get the candidate: `now`, `held` (a switch is off), `planned` (at a later step of the plan) "
    "or `unplanned` (at a stage that needs another approval)."
)


class ReviewQuery(serializers.Serializer):
    all = serializers.BooleanField(
        default=False, help_text=f"List every user id, not only the first {MAX_IDS_SHOWN} of each list."
    )


@extend_schema_serializer(component_name="Roster")
class UserListSerializer(serializers.Serializer):
    kind = serializers.CharField(help_text="`internal`, `whitelist` or `group`.")
    group = NullIfEmptyField()
    when = serializers.CharField(allow_null=True, help_text=f"{WHEN_HELP} Null for a change to a group.")
    size = serializers.IntegerField()
    added_count = serializers.SerializerMethodField()
    added = serializers.SerializerMethodField()
    kept = serializers.SerializerMethodField(help_text="The users who were already on the list.")
    inherited = serializers.BooleanField(
        help_text="Whether the users in `kept` would get a new candidate too."
    )

    def get_added_count(self, user_list: UserList) -> int:
        return len(user_list.added)

    def get_added(self, user_list: UserList) -> list[str]:
        return user_list.added[: self.context["max_ids"]]

    def get_kept(self, user_list: UserList) -> list[str]:
        return user_list.kept[: self.context["max_ids"]]


class JoinedRolloutSerializer(serializers.Serializer):
    skill = serializers.CharField()
    release = ReleaseSerializer()
    risk = serializers.CharField()
    as_internal = serializers.BooleanField(
        help_text="True if the group is the internal one, false if it is on the whitelist."
    )
    when = serializers.CharField(help_text=WHEN_HELP)


@extend_schema_serializer(component_name="Lowering")
class RiskLoweringSerializer(serializers.Serializer):
    before = serializers.CharField()
    after = serializers.CharField()
    at_full = serializers.BooleanField(
        help_text="True if it happens when the plan reaches `full`, not on approval."
    )
    ends_approvals = serializers.BooleanField(help_text="Whether later changes would need no approval.")


class ReviewedVersionSerializer(serializers.Serializer):
    version = serializers.CharField(source="label")
    risk = serializers.CharField(help_text="What its definition declares.")
    author = NullIfEmptyField()
    registered_by = serializers.CharField()
    created_at = serializers.DateTimeField()


class TermsSerializer(serializers.Serializer):
    """What a change request for a skill asks for."""

    before = ReleaseSerializer()
    after = ReleaseSerializer(help_text="The approval also covers every step of its `plan`.")
    lowerings = RiskLoweringSerializer(
        many=True, help_text="Each drop in the skill's risk level that approval would allow."
    )
    loosens_limits = serializers.BooleanField(
        help_text="Whether `after.limits` allow more than the version's present limits, or the defaults."
    )
    rated_versions = ReviewedVersionSerializer(
        many=True, help_text="The versions whose declared risk the rating would override."
    )
    version = ReviewedVersionSerializer(allow_null=True, help_text="The version that end users would get.")
    compared_with = serializers.CharField(
        allow_null=True, help_text="The stable version at the time of the request."
    )
    diff = DiffSerializer(allow_null=True)


class AffectedCallerSerializer(serializers.Serializer):
    skill = serializers.CharField()
    distance = serializers.IntegerField(
        allow_null=True,
        help_text="Steps away in the last week's lineage; 1 is a direct caller. Null if not seen calling.",
    )
    declared = serializers.BooleanField(help_text="Whether its definition names the skill in `depends_on`.")


class RecentHealthSerializer(serializers.Serializer):
    calls = serializers.IntegerField()
    success_rate = serializers.FloatField(allow_null=True)
    success_rate_excluding_business = serializers.FloatField(allow_null=True)
    fallback_rate = serializers.FloatField(allow_null=True)
    p95_ms = serializers.FloatField(allow_null=True)


@extend_schema_serializer(component_name="Standing")
class SkillHealthSerializer(serializers.Serializer):
    skill = serializers.CharField()
    health = RecentHealthSerializer(
        allow_null=True,
        help_text="Over 24 hours. Null while calls cannot be read; `callers` then lists only declared ones.",
    )
    condition = serializers.CharField(help_text="`healthy`, `degraded`, `failing` or `unknown`.")
    callers = AffectedCallerSerializer(many=True)
    guard = GuardReportSerializer()
    outlook = GuardOutlookSerializer()
    enforcement = EnforcementSerializer()


class ReviewSerializer(serializers.Serializer):
    """A change request, with everything that its approver needs to know."""

    change = ChangeSerializer()
    terms = TermsSerializer(allow_null=True, help_text="Null for a change to a group.")
    rosters = UserListSerializer(
        many=True, help_text="The lists of user ids as they would be after approval."
    )
    joins = JoinedRolloutSerializer(
        many=True, help_text="For a change to a group: the rollouts that use the group."
    )
    standings = SkillHealthSerializer(
        many=True, help_text="The present health of each affected skill. Empty for a closed request."
    )
    eval = EvalEvidenceSerializer(
        source="evidence", allow_null=True, help_text="Set for a pending request that releases a version."
    )
    advice = StringListField(help_text="Notes for the approver, such as what has changed since the request.")
    may_approve = serializers.BooleanField()
    objection = NullIfEmptyField(help_text="Why you may not approve this pending request.")
    approvers = StringListField(help_text="The members who may approve it.")


class Review(ProjectView):
    @extend_schema(tags=TAGS, parameters=[ReviewQuery], responses=ReviewSerializer)
    def get(self, request: Request, change_id: int) -> Response:
        """What approving this request would allow. A closed one shows the state when it was made."""
        max_ids = None if validated(ReviewQuery, request.query_params)["all"] else MAX_IDS_SHOWN
        briefing = briefings.build(change_requests.find(self.project, change_id), self.actor)
        fields = vars(briefing) | {"standings": reports.skill_health(self.project, briefing.affected_skills)}
        return Response(ReviewSerializer(fields, context={"max_ids": max_ids}).data)


@extend_schema_serializer(component_name="SeenRating")
class ConfirmedRatingSerializer(serializers.Serializer):
    name = serializers.CharField()
    risk = serializers.ChoiceField([level.value for level in RATINGS], help_text="The level that you saw.")


class FirstRatingSerializer(serializers.Serializer):
    name = serializers.CharField(source="entry.skill.name")
    risk = serializers.CharField()
    description = serializers.CharField(source="entry.behaviour.description")
    proposed_by = serializers.CharField()
    change_id = serializers.IntegerField(
        source="request.pk",
        allow_null=True,
        help_text="Null if a definition or the baseline gave the rating.",
    )
    objection = NullIfEmptyField(help_text="Why you may not confirm it.")


class RatingsField(serializers.ListField):
    """A list of ratings. A form sends each one as `NAME=LEVEL`."""

    child = ConfirmedRatingSerializer()

    def get_value(self, dictionary: Any) -> Any:
        if not isinstance(dictionary, QueryDict):
            return super().get_value(dictionary)
        parts = (str(item).rpartition("=") for item in dictionary.getlist(str(self.field_name)))
        return [{"name": name, "risk": level} for name, _sign, level in parts]


class ConfirmationSerializer(serializers.Serializer):
    skills = RatingsField(max_length=MAX_SKILLS)
    comment = OptionalTextField(max_length=2000)


class FirstRatings(ProjectView):
    write_right = Right.APPROVE

    @extend_schema(tags=["registry"], parameters=[Paging], responses=page_schema(FirstRatingSerializer))
    def get(self, request: Request) -> Response:
        """First ratings that no second person has confirmed yet."""
        return computed_page(
            request, first_ratings.waiting(self.actor), FirstRatingSerializer, attrgetter("entry.skill.name")
        )

    @extend_schema(tags=["registry"], request=ConfirmationSerializer, responses=ConfirmationSerializer)
    def post(self, request: Request) -> Response:
        """Confirm first ratings: all of them, or none."""
        body = validated(ConfirmationSerializer, request.data)
        ratings = {skill["name"]: skill["risk"] for skill in body["skills"]}
        first_ratings.confirm(actor=self.actor, ratings=ratings, comment=body["comment"])
        return Response(body)
