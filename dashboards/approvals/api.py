"""The API for change requests, which wait for approval, and for confirming first ratings."""

from operator import attrgetter
from typing import Any

from django.http import QueryDict
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, FloatField, IntegerField
from rest_framework.response import Response

from dashboards.assignment.serializers import EnforcementSerializer
from dashboards.common.api_views import EditorView, FeatureView, Rows, endpoint, list_endpoint
from dashboards.drift.api import MAX_SKILLS
from dashboards.evals.api import EvalStatusSerializer
from dashboards.guard.api import GuardOutlookSerializer, GuardReportSerializer
from dashboards.registry.serializers import DiffSerializer, ReleaseSerializer
from skillops.accounts.roles import Right
from skillops.api.fields import NullIfEmptyField, OptionalTextField, StringListField
from skillops.api.paging import Paging, keyset_page
from skillops.definitions.risk import RATINGS
from skillops.guard import reports
from skillops.registry import version_titles
from skillops.registry.models import Version
from skillops.rollouts import summaries
from skillops.rollouts.approvals import briefings, change_requests, first_ratings
from skillops.rollouts.approvals.briefings import UserList
from skillops.rollouts.models import Change

MAX_IDS_SHOWN = 60


class PromotionSerializer(serializers.Serializer):
    """What a version had shown in the environment that it was promoted from."""

    version = CharField()
    at = CharField(help_text="When it was promoted, and this evidence was taken.")
    since = CharField(help_text="When its rollout began there.")
    seconds = IntegerField(help_text="How long it had been there.")
    stage = CharField(help_text="The stage that it had reached there.")
    percent = FloatField()
    withheld = BooleanField(help_text="Whether it was paused or switched off there.")
    guard = serializers.DictField(
        allow_null=True,
        help_text="The guard's `verdict`, `cause` and `reason`, with the figures `from`, `to`, `candidate` "
        "and `stable`. Null if the evidence is missing, because the calls could not be read.",
    )
    eval = serializers.DictField(allow_null=True, help_text="Its eval's `id` and `result`, if it had one.")

    def get_fields(self) -> dict[str, serializers.Field]:
        return {"from": CharField(help_text="The environment."), **super().get_fields()}


class ChangeRequestSerializer(serializers.Serializer):
    id = IntegerField()
    state = CharField(help_text="`pending`, `approved`, `rejected`, `withdrawn` or `void`.")
    skill = CharField(allow_null=True)
    environment = CharField()
    promotion = PromotionSerializer(allow_null=True)
    group = NullIfEmptyField()
    action = CharField(help_text="The audit action that approval would record.")
    summary = serializers.SerializerMethodField()
    effect = serializers.SerializerMethodField(help_text="What approval changes, in the audit log's format.")
    updates = serializers.SerializerMethodField(help_text="Later changes that widened this request.")
    risk = CharField()
    reason = CharField()
    requested_by = CharField()
    requested_at = DateTimeField()
    closed_by = CharField(allow_null=True)
    closed_at = DateTimeField(allow_null=True)
    comment = CharField(help_text="What the member who closed the request wrote.")

    def get_summary(self, change: Change) -> str:
        return summaries.request(change)

    def get_updates(self, change: Change) -> list[str]:
        return [summaries.update(update) for update in change.updates]

    @extend_schema_field(OpenApiTypes.OBJECT)
    def get_effect(self, change: Change) -> dict[str, Any]:
        return summaries.request_details(change)


class ChangeRequestQuery(Paging):
    # Each `source` is the ORM lookup that the parameter filters by.
    state = serializers.ChoiceField(Change.State.values, required=False)
    skill = CharField(required=False, source="skill__name")
    environment = CharField(required=False)
    requested_by = CharField(required=False, source="requested_by__username")
    waiting_for = serializers.ChoiceField(
        ["me", "others"],
        required=False,
        help_text="Only the pending requests that you may approve (`me`), or may not (`others`).",
    )


class CommentSerializer(serializers.Serializer):
    comment = OptionalTextField(max_length=2000)


class ApprovalSerializer(CommentSerializer):
    updates_read = IntegerField(
        required=False,
        min_value=0,
        help_text="How many `updates` the request had when you read it. 409 if it has more now.",
    )


class ChangeRequests(FeatureView):
    @list_endpoint(ChangeRequestSerializer, query=ChangeRequestQuery, operation_id="changes_list")
    def get(self) -> Rows:
        """Change requests, newest first."""
        filters = {name: value for name, value in self.query.items() if name not in self.paging}
        if waiting_for := filters.pop("waiting_for", None):
            for_me, for_others = briefings.split_pending(self.actor)
            filters["pk__in"] = [change.pk for change in (for_me if waiting_for == "me" else for_others)]
        if "environment" in filters:
            filters["environment"] = self.environment
        changes = change_requests.visible_to(self.actor).filter(**filters)
        page, next_cursor = keyset_page(changes, **self.paging)
        change_requests.record_read(self.actor, page)  # which of their `updates` the member has seen
        return page, next_cursor


class ChangeRequestDetail(FeatureView):
    @endpoint(ChangeRequestSerializer)
    def get(self, change_id: int) -> object:
        """One change request."""
        change = change_requests.find(self.actor, change_id)
        change_requests.record_read(self.actor, [change])
        return change


class Approve(FeatureView):
    writes_in_any_environment = True
    write_right = Right.APPROVE

    @endpoint(ChangeRequestSerializer, body=ApprovalSerializer)
    def post(self, change_id: int) -> object:
        """Apply the change. Its requester and the version's author get 403. A closed request gets 409."""
        return change_requests.approve(actor=self.actor, change_id=change_id, **self.body)


class Reject(FeatureView):
    writes_in_any_environment = True
    write_right = Right.APPROVE

    @endpoint(ChangeRequestSerializer, body=CommentSerializer)
    def post(self, change_id: int) -> object:
        """Close the change request without applying it."""
        return change_requests.reject(actor=self.actor, change_id=change_id, **self.body)


class Withdraw(EditorView):
    writes_in_any_environment = True

    @endpoint(ChangeRequestSerializer, body=CommentSerializer)
    def post(self, change_id: int) -> object:
        """Withdraw your own change request."""
        return change_requests.withdraw(actor=self.actor, change_id=change_id, **self.body)


WHEN_HELP_TEXT = (
    "When users get the candidate: `now`, `held` (a switch is off), `planned` (at a later step of the plan) "
    "or `unplanned` (at a stage that needs another approval)."
)


class BriefingQuery(serializers.Serializer):
    all = BooleanField(
        default=False, help_text=f"List every user id, not only the first {MAX_IDS_SHOWN} of each list."
    )


class UserListSerializer(serializers.Serializer):
    kind = CharField(help_text="`internal`, `whitelist` or `group`.")
    group = NullIfEmptyField()
    when = CharField(allow_null=True, help_text=f"{WHEN_HELP_TEXT} Null for a change to a group.")
    size = IntegerField()
    added_count = serializers.SerializerMethodField()
    added = serializers.SerializerMethodField(help_text="The users whom this request adds.")
    kept = serializers.SerializerMethodField(help_text="The users who were already on the list.")
    inherited = BooleanField(help_text="Whether the users in `kept` would get a new candidate too.")

    def get_added_count(self, user_list: UserList) -> int:
        return len(user_list.added)

    def get_added(self, user_list: UserList) -> list[str]:
        return user_list.added[: self.context["max_ids"]]

    def get_kept(self, user_list: UserList) -> list[str]:
        return user_list.kept[: self.context["max_ids"]]


class JoinedRolloutSerializer(serializers.Serializer):
    """A rollout that a group's new members would become part of."""

    skill = CharField()
    environment = CharField(source="skill.environment")
    release = ReleaseSerializer()
    risk = CharField()
    as_internal = BooleanField(help_text="True if the group is the internal group, false if whitelisted.")
    when = CharField(help_text=WHEN_HELP_TEXT)


class RiskLoweringSerializer(serializers.Serializer):
    before = CharField()
    after = CharField()
    at_full = BooleanField(help_text="True if the risk drops at the stage `full`, not on approval.")
    ends_approvals = BooleanField(help_text="Whether later changes would need no approval.")


class VersionSummarySerializer(serializers.Serializer):
    version = CharField(source="label")
    risk = CharField(help_text="The risk level that its definition declares.")
    author = NullIfEmptyField()
    registered_by = CharField()
    created_at = DateTimeField()
    title = serializers.SerializerMethodField(help_text="The label, with a number and a day if it is a hash.")

    def get_title(self, version: Version) -> str:
        return version_titles.title(version.skill, version.label)


class RequestedChangeSerializer(serializers.Serializer):
    """What a change request for a skill asks for."""

    before = ReleaseSerializer()
    after = ReleaseSerializer(help_text="The release after approval, which also covers its whole `plan`.")
    lowerings = RiskLoweringSerializer(
        many=True, help_text="Each drop in the skill's risk level that approval would allow."
    )
    loosens_limits = BooleanField(
        help_text="Whether `after.limits` allow more than the version's present limits, or the defaults."
    )
    rated_versions = VersionSummarySerializer(
        many=True, help_text="The versions whose declared risk the rating would override."
    )
    version = VersionSummarySerializer(allow_null=True, help_text="The version that end users would get.")
    compared_with = CharField(allow_null=True, help_text="The stable version at the time of the request.")
    diff = DiffSerializer(allow_null=True)


class DependentSkillSerializer(serializers.Serializer):
    skill = CharField()
    distance = IntegerField(
        allow_null=True,
        help_text="Steps away in the last week's lineage; 1 is a direct caller. Null if not seen calling.",
    )
    declared = BooleanField(help_text="Whether its definition names the skill in `depends_on`.")


class RecentHealthSerializer(serializers.Serializer):
    calls = IntegerField()
    success_rate = FloatField(allow_null=True)
    success_rate_excluding_business = FloatField(allow_null=True)
    fallback_rate = FloatField(allow_null=True)
    p95_ms = FloatField(allow_null=True)


class SkillHealthSerializer(serializers.Serializer):
    skill = CharField()
    environment = CharField(source="skill.environment")
    health = RecentHealthSerializer(
        allow_null=True,
        help_text="Over 24 hours. Null while calls cannot be read; `callers` is then incomplete.",
    )
    condition = CharField(help_text="`healthy`, `degraded`, `failing` or `unknown`.")
    callers = DependentSkillSerializer(many=True)
    guard = GuardReportSerializer()
    outlook = GuardOutlookSerializer(help_text="Whether the guard could assess a rollout that started now.")
    enforcement = EnforcementSerializer()


class BriefingSerializer(serializers.Serializer):
    """A change request, with everything that its approver needs to know."""

    change = ChangeRequestSerializer()
    terms = RequestedChangeSerializer(allow_null=True, help_text="Null for a change to a group.")
    rosters = UserListSerializer(many=True, help_text="The lists of user ids after approval.")
    joins = JoinedRolloutSerializer(many=True, help_text="For a change to a group: the rollouts that use it.")
    standings = SkillHealthSerializer(
        many=True, help_text="The present health of each affected skill. Empty for a closed request."
    )
    eval = EvalStatusSerializer(
        source="evidence", allow_null=True, help_text="Set for a pending request that releases a version."
    )
    advice = StringListField(help_text="Notes for the approver, such as what has changed since the request.")
    may_approve = BooleanField()
    objection = NullIfEmptyField(help_text="Why you may not approve this pending request.")
    approvers = StringListField(help_text="The members who may approve the request.")


class Briefing(FeatureView):
    @endpoint(BriefingSerializer, query=BriefingQuery)
    def get(self, change_id: int) -> object:
        """What approving this request would allow. A closed request is shown as it was when made."""
        max_ids = None if self.query["all"] else MAX_IDS_SHOWN
        briefing = briefings.build(change_requests.find(self.actor, change_id), self.actor)
        fields = vars(briefing) | {"standings": reports.skill_health(self.project, briefing.affected_skills)}
        return Response(BriefingSerializer(fields, context={"max_ids": max_ids}).data)


class ConfirmedRatingSerializer(serializers.Serializer):
    name = CharField()
    risk = serializers.ChoiceField([level.value for level in RATINGS], help_text="The level that you saw.")


class FirstRatingSerializer(serializers.Serializer):
    name = CharField(source="entry.skill.name")
    risk = CharField()
    description = CharField(source="entry.behaviour.description")
    proposed_by = CharField()
    change_id = IntegerField(
        source="request.pk",
        allow_null=True,
        help_text="Null if a definition or the baseline gave the rating.",
    )
    objection = NullIfEmptyField(help_text="Why you may not confirm this rating.")


class RatingsField(serializers.ListField):
    """A list of ratings. A form sends each one as `NAME=LEVEL`."""

    child = ConfirmedRatingSerializer()

    def get_value(self, dictionary: Any) -> Any:
        if not isinstance(dictionary, QueryDict):
            return super().get_value(dictionary)
        parts = (str(item).rpartition("=") for item in dictionary.getlist(str(self.field_name)))
        return [{"name": name, "risk": level} for name, _equals, level in parts]


class ConfirmationSerializer(serializers.Serializer):
    skills = RatingsField(max_length=MAX_SKILLS)
    comment = OptionalTextField(max_length=2000)


class FirstRatings(FeatureView):
    write_right = Right.APPROVE

    @list_endpoint(FirstRatingSerializer, key=attrgetter("entry.skill.name"), tags=["registry"])
    def get(self) -> Rows:
        """First ratings that no second person has confirmed yet."""
        return first_ratings.waiting(self.actor)

    @endpoint(ConfirmationSerializer, body=ConfirmationSerializer, tags=["registry"])
    def post(self) -> object:
        """Confirm these first ratings. If any is refused, none is confirmed."""
        ratings = {skill["name"]: skill["risk"] for skill in self.body["skills"]}
        first_ratings.confirm(actor=self.actor, ratings=ratings, comment=self.body["comment"])
        return self.body
