"""The API for the baseline: the one-time record of the versions that were live before SkillOps."""

from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import CharField, DateTimeField, IntegerField

from dashboards.common.api_views import FeatureView, endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.drift.api import MAX_SKILLS
from dashboards.registry.serializers import ReasonSerializer
from skillops.api.fields import OptionalTextField, StringListField
from skillops.definitions.risk import Risk
from skillops.publishing import adoption, baseline
from skillops.registry import skills
from skillops.rollouts import lookups

OPENAPI_TAG = "registry"


class LiveSkillSerializer(serializers.Serializer):
    name = CharField()
    version = OptionalTextField(
        help_text="A registered version, or a version seen in the period's traffic. Default: the latest."
    )
    risk = serializers.ChoiceField(
        Risk.values, default="", allow_blank=True, help_text="Default: the skill's present risk level."
    )


class BaselineSerializer(ReasonSerializer):
    skills = serializers.ListField(child=LiveSkillSerializer(), max_length=MAX_SKILLS)


class BaselineStateSerializer(serializers.Serializer):
    recorded_at = DateTimeField(allow_null=True)
    eligible = StringListField(help_text="The skills that the baseline can include. Empty once recorded.")
    approvers = IntegerField(help_text="How many members may approve. High-risk changes need two.")
    detail = CharField(required=False)


class Baseline(FeatureView):
    def state(self) -> dict[str, Any]:
        recorded_at = skills.catalogue(self.project).baseline_at  # the registry's project-wide row
        eligible = [] if recorded_at else [skill.name for skill in baseline.eligible_skills(self.project)]
        approver_count = len(lookups.approvers(self.project))
        return {"recorded_at": recorded_at, "eligible": eligible, "approvers": approver_count}

    @endpoint(BaselineStateSerializer)
    def get(self) -> object:
        """Whether the baseline has been recorded, and which skills it can include."""
        return self.state()

    @endpoint(BaselineStateSerializer, query=ScopeQuery, body=BaselineSerializer)
    def post(self) -> object:
        """Record versions as stable and rate them, without approval. This works once for each project."""
        live_versions = [baseline.LiveVersion(**skill) for skill in self.body["skills"]]
        versions = [(skill.name, skill.version) for skill in live_versions]
        manifests = adoption.manifests_to_adopt(self.project, self.scope, versions)
        baseline.record(actor=self.actor, live=live_versions, reason=self.body["reason"], adopted=manifests)
        detail = _("The baseline is recorded. From now on, high-risk changes need a second person.")
        return self.state() | {"detail": detail}
