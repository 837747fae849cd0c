from operator import attrgetter, itemgetter
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common import parameters
from dashboards.common.serializers import MetricsSerializer
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField
from skillops.api.paging import Paging, computed_page, page_schema
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.overview import Overview
from skillops.telemetry.queries.timeline import Timeline


class SkillMetricsSerializer(MetricsSerializer):
    skill = serializers.CharField(required=False)

    def to_representation(self, instance: tuple[str, metrics.Stats]) -> dict[str, Any]:
        return {"skill": instance[0], **super().to_representation(instance[1])}


class SkillMetrics(ProjectView):
    @extend_schema(
        tags=["metrics"],
        parameters=[*parameters.PARAMETERS, Paging],
        responses=page_schema(SkillMetricsSerializer),
    )
    def get(self, request: Request) -> Response:
        """Each skill's metrics over the period, the most called first."""
        skills = metrics.by_skill(parameters.scope_of(request.query_params, self.project))
        ranked = sorted(skills.items(), key=lambda item: (-item[1].calls, item[0]))
        return computed_page(request, ranked, SkillMetricsSerializer, itemgetter(0))


class SummarySerializer(serializers.Serializer):
    current = MetricsSerializer()
    previous = MetricsSerializer(help_text="The period of the same length that ends where this one starts.")


class Summary(ProjectView):
    @extend_schema(tags=["metrics"], parameters=parameters.PARAMETERS, responses=SummarySerializer)
    def get(self, request: Request) -> Response:
        """The metrics of all matching calls together."""
        scope = parameters.scope_of(request.query_params, self.project)
        totals = {"current": metrics.total(scope), "previous": metrics.total(scope.previous)}
        return Response(SummarySerializer(totals).data)


class BucketSerializer(serializers.Serializer):
    start_time = InstantField()
    end_time = InstantField()
    metrics = MetricsSerializer()


class Series(ProjectView):
    @extend_schema(
        tags=["metrics"],
        parameters=[*parameters.PARAMETERS, Paging],
        responses=page_schema(BucketSerializer),
    )
    def get(self, request: Request) -> Response:
        """The metrics over time, in buckets that follow the project's clock."""
        timeline = Timeline(
            parameters.scope_of(request.query_params, self.project), self.project.zone, max_buckets=99
        )
        buckets = [
            {"start_time": start, "end_time": end, "metrics": stats}
            for (start, end), stats in zip(timeline.windows, timeline.stats(), strict=True)
        ]
        return computed_page(request, buckets, BucketSerializer, itemgetter("start_time"))


class WorseningSerializer(serializers.Serializer):
    skill = serializers.CharField()
    metric = serializers.CharField()
    before = serializers.FloatField()
    after = serializers.FloatField()
    start_time = InstantField(source="start_us")
    end_time = InstantField(source="end_us")
    ongoing = serializers.BooleanField()
    sample = serializers.IntegerField()


class Attention(ProjectView):
    @extend_schema(
        tags=["metrics"],
        parameters=[*parameters.PARAMETERS, Paging],
        responses=page_schema(WorseningSerializer),
    )
    def get(self, request: Request) -> Response:
        """The skills that got worse by more than chance explains."""
        survey = Overview(parameters.scope_of(request.query_params, self.project), self.project.zone)
        return computed_page(request, survey.regressions, WorseningSerializer, attrgetter("skill", "metric"))
