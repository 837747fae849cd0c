from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards import scoping
from dashboards.api.shapes import MetricsSerializer
from skillops.api.access import ProjectView
from skillops.api.paging import Paging, listing, page
from skillops.telemetry import metrics


class SkillMetricsSerializer(MetricsSerializer):
    skill = serializers.CharField(required=False)

    def to_representation(self, instance: tuple[str, metrics.Stats]) -> dict[str, Any]:
        return {"skill": instance[0], **super().to_representation(instance[1])}


class SkillMetrics(ProjectView):
    @extend_schema(
        tags=["metrics"], parameters=[*scoping.PARAMETERS, Paging], responses=listing(SkillMetricsSerializer)
    )
    def get(self, request: Request) -> Response:
        """Each skill's metrics over the period, the most called first."""
        skills = metrics.by_skill(scoping.scope_of(request.query_params, self.project))
        ranked = sorted(skills.items(), key=lambda item: (-item[1].calls, item[0]))
        return page(request, ranked, SkillMetricsSerializer)
