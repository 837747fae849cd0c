"""A change, with all that its approver needs to know."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.approvals.api import TAGS, ChangeSerializer
from dashboards.assignment.api import EnforcementSerializer
from dashboards.evals.api import EvalEvidenceSerializer
from dashboards.registry.api import ReleaseSerializer
from dashboards.registry.serializers import DiffSerializer
from dashboards.rollouts.guard_api import GuardOutlookSerializer, GuardReportSerializer
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField
from skillops.api.paging import validated
from skillops.guard import skill_health
from skillops.rollouts.approvals import briefings, change_requests
from skillops.rollouts.approvals.audiences import UserList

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
