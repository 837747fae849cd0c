"""Bringing the registry in line with what is live."""

from operator import attrgetter
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common import parameters
from dashboards.rollouts.serializers import GovernanceView, ReasonField
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField
from skillops.api.paging import Paging, computed_page, page_schema, validated
from skillops.definitions.risk import RATINGS, Risk
from skillops.publishing import adoption, baseline
from skillops.registry import drift, skills
from skillops.rollouts import approvers
from skillops.rollouts.approvals import first_ratings

TAGS = ["registry"]
MAX_SKILLS = 1000


class DriftSerializer(serializers.Serializer):
    kind = serializers.CharField(help_text=", ".join(f"`{kind}`" for kind in drift.Kind.values))
    skill = serializers.CharField()
    version = NullIfEmptyField()
    depends_on = NullIfEmptyField()
    calls = serializers.IntegerField()
    succeeded = serializers.IntegerField()
    since = serializers.DateTimeField(allow_null=True, help_text="Only calls from then on count.")
    obstacle = NullIfEmptyField(help_text="Why an unregistered skill or version cannot be adopted, if so.")


class Drift(ProjectView):
    @extend_schema(
        tags=TAGS, parameters=[*parameters.PARAMETERS, Paging], responses=page_schema(DriftSerializer)
    )
    def get(self, request: Request) -> Response:
        """Where the period's traffic departs from the registry."""
        found = drift.find(self.project, parameters.scope_of(request.query_params, self.project))
        return computed_page(
            request, found, DriftSerializer, attrgetter("kind", "skill", "version", "depends_on")
        )


class AdoptionSerializer(serializers.Serializer):
    skills = serializers.ListField(child=serializers.CharField(trim_whitespace=False), max_length=MAX_SKILLS)


class Adopt(GovernanceView):
    @extend_schema(
        tags=TAGS, parameters=parameters.PARAMETERS, request=AdoptionSerializer, responses=AdoptionSerializer
    )
    def post(self, request: Request) -> Response:
        """Register skills and versions seen in the period's traffic. Answers with those that gained any."""
        names = validated(AdoptionSerializer, request.data)["skills"]
        scope = parameters.scope_of(request.query_params, self.project)
        return Response({"skills": adoption.adopt(actor=self.actor, scope=scope, names=names)})


class LiveSkillSerializer(serializers.Serializer):
    name = serializers.CharField()
    version = serializers.CharField(
        default="",
        allow_blank=True,
        help_text="A registered one, or one in the period's traffic. Default: the latest.",
    )
    risk = serializers.ChoiceField(Risk.values, default="", allow_blank=True, help_text="Default: its own.")


class BaselineSerializer(ReasonField):
    skills = serializers.ListField(child=LiveSkillSerializer(), max_length=MAX_SKILLS)


class BaselineStateSerializer(serializers.Serializer):
    recorded_at = serializers.DateTimeField(allow_null=True)
    eligible = serializers.ListField(child=serializers.CharField(), help_text="Empty once it is recorded.")
    approvers = serializers.IntegerField(help_text="People who may approve. High-risk changes need two.")
    detail = serializers.CharField(required=False)


class Baseline(ProjectView):
    def state(self) -> dict[str, Any]:
        recorded_at = skills.catalogue(self.project).baseline_at
        eligible = [] if recorded_at else [skill.name for skill in baseline.eligible_skills(self.project)]
        return {
            "recorded_at": recorded_at,
            "eligible": eligible,
            "approvers": len(approvers.in_project(self.project)),
        }

    @extend_schema(tags=TAGS, responses=BaselineStateSerializer)
    def get(self, request: Request) -> Response:
        """Whether the baseline has been recorded, and which skills it could take."""
        return Response(BaselineStateSerializer(self.state()).data)

    @extend_schema(
        tags=TAGS,
        parameters=parameters.PARAMETERS,
        request=BaselineSerializer,
        responses=BaselineStateSerializer,
    )
    def post(self, request: Request) -> Response:
        """Record versions as live and rate them, with no approval. Works once."""
        body = validated(BaselineSerializer, request.data)
        live = [baseline.LiveVersion(**one) for one in body["skills"]]
        scope = parameters.scope_of(request.query_params, self.project)
        adopted = adoption.manifests_to_adopt(self.project, scope, [(one.name, one.version) for one in live])
        baseline.record(actor=self.actor, live=live, reason=body["reason"], adopted=adopted)
        detail = _("The baseline is recorded. From now on, high-risk changes need a second person.")
        return Response(BaselineStateSerializer(self.state() | {"detail": detail}).data)


class SeenRatingSerializer(serializers.Serializer):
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


class Ratings(serializers.ListField):
    """Objects, which a form sends as `NAME=LEVEL`."""

    child = SeenRatingSerializer()

    def get_value(self, dictionary: Any) -> Any:
        if not isinstance(dictionary, QueryDict):
            return super().get_value(dictionary)
        parts = (str(one).rpartition("=") for one in dictionary.getlist(str(self.field_name)))
        return [{"name": name, "risk": level} for name, _sign, level in parts]


class ConfirmationSerializer(serializers.Serializer):
    skills = Ratings(max_length=MAX_SKILLS)
    comment = serializers.CharField(default="", allow_blank=True, max_length=2000)


class FirstRatings(ProjectView):
    write_right = Right.APPROVE

    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(FirstRatingSerializer))
    def get(self, request: Request) -> Response:
        """First ratings that no second person has confirmed yet."""
        return computed_page(
            request, first_ratings.waiting(self.actor), FirstRatingSerializer, attrgetter("entry.skill.name")
        )

    @extend_schema(tags=TAGS, request=ConfirmationSerializer, responses=ConfirmationSerializer)
    def post(self, request: Request) -> Response:
        """Confirm first ratings: all of them, or none."""
        body = validated(ConfirmationSerializer, request.data)
        ratings = {one["name"]: one["risk"] for one in body["skills"]}
        first_ratings.confirm(actor=self.actor, ratings=ratings, comment=body["comment"])
        return Response(body)
