"""The API for the baseline: the one-time record of the versions that were live before SkillOps."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.parameters import ScopedView, ScopeQuery
from dashboards.drift.api import MAX_SKILLS
from dashboards.registry.api import TAGS
from dashboards.registry.serializers import ReasonSerializer
from skillops.api.fields import OptionalTextField, StringListField
from skillops.api.paging import validated
from skillops.definitions.risk import Risk
from skillops.publishing import adoption, baseline
from skillops.registry import skills
from skillops.rollouts import lookups


class LiveSkillSerializer(serializers.Serializer):
    name = serializers.CharField()
    version = OptionalTextField(
        help_text="A registered version, or one in the period's traffic. Default: the latest."
    )
    risk = serializers.ChoiceField(
        Risk.values, default="", allow_blank=True, help_text="Default: the skill's present risk level."
    )


class BaselineSerializer(ReasonSerializer):
    skills = serializers.ListField(child=LiveSkillSerializer(), max_length=MAX_SKILLS)


class BaselineStateSerializer(serializers.Serializer):
    recorded_at = serializers.DateTimeField(allow_null=True)
    eligible = StringListField(
        help_text="The skills that the baseline can include. Empty once it is recorded."
    )
    approvers = serializers.IntegerField(
        help_text="How many members may approve. High-risk changes need two."
    )
    detail = serializers.CharField(required=False)


class Baseline(ScopedView):
    def state(self) -> dict[str, Any]:
        recorded_at = skills.catalogue(self.project).baseline_at
        eligible = [] if recorded_at else [skill.name for skill in baseline.eligible_skills(self.project)]
        return {
            "recorded_at": recorded_at,
            "eligible": eligible,
            "approvers": len(lookups.approvers(self.project)),
        }

    @extend_schema(tags=TAGS, responses=BaselineStateSerializer)
    def get(self, request: Request) -> Response:
        """Whether the baseline has been recorded, and which skills it can include."""
        return Response(BaselineStateSerializer(self.state()).data)

    @extend_schema(
        tags=TAGS, parameters=[ScopeQuery], request=BaselineSerializer, responses=BaselineStateSerializer
    )
    def post(self, request: Request) -> Response:
        """Record versions as stable and rate them, without approval. This works once for each project."""
        body = validated(BaselineSerializer, request.data)
        live = [baseline.LiveVersion(**skill) for skill in body["skills"]]
        versions = [(skill.name, skill.version) for skill in live]
        adopted = adoption.manifests_to_adopt(self.project, self.scope, versions)
        baseline.record(actor=self.actor, live=live, reason=body["reason"], adopted=adopted)
        detail = _("The baseline is recorded. From now on, high-risk changes need a second person.")
        return Response(BaselineStateSerializer(self.state() | {"detail": detail}).data)
