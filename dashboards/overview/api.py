"""The API for metrics: in total, by skill and over time, and the skills that got worse."""

from operator import attrgetter, itemgetter
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.parameters import ScopedView, ScopeQuery, scoped_list_schema
from dashboards.common.serializers import MetricsSerializer
from skillops.api.fields import InstantField
from skillops.api.paging import computed_page
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.overview import Overview
from skillops.telemetry.queries.timeline import Timeline


class SkillMetricsSerializer(MetricsSerializer):
    skill = serializers.CharField(required=False)

    def to_representation(self, instance: tuple[str, metrics.Stats]) -> dict[str, Any]:
        return {"skill": instance[0], **super().to_representation(instance[1])}


class SkillMetrics(ScopedView):
    @scoped_list_schema("metrics", SkillMetricsSerializer)
    def get(self, request: Request) -> Response:
        """Each skill's metrics over the period, the most called first."""
        skills = metrics.by_skill(self.scope)
        ranked = sorted(skills.items(), key=lambda item: (-item[1].calls, item[0]))
        return computed_page(request, ranked, SkillMetricsSerializer, itemgetter(0))


class SummarySerializer(serializers.Serializer):
    current = MetricsSerializer()
    previous = MetricsSerializer(help_text="The period of the same length that ends where this one starts.")


class Summary(ScopedView):
    @extend_schema(tags=["metrics"], parameters=[ScopeQuery], responses=SummarySerializer)
    def get(self, request: Request) -> Response:
        """The metrics of all matching calls together."""
        totals = {"current": metrics.total(self.scope), "previous": metrics.total(self.scope.previous)}
        return Response(SummarySerializer(totals).data)


class BucketSerializer(serializers.Serializer):
    start_time = InstantField()
    end_time = InstantField()
    metrics = MetricsSerializer()


class Series(ScopedView):
    @scoped_list_schema("metrics", BucketSerializer)
    def get(self, request: Request) -> Response:
        """The metrics over time, in buckets aligned to the project's time zone."""
        timeline = Timeline(self.scope, self.project.zone, max_buckets=99)
        buckets = [
            {"start_time": start, "end_time": end, "metrics": stats}
            for (start, end), stats in zip(timeline.windows, timeline.stats(), strict=True)
        ]
        return computed_page(request, buckets, BucketSerializer, itemgetter("start_time"))


class WorseningSerializer(serializers.Serializer):
    """A metric of a skill that got worse."""

    skill = serializers.CharField()
    metric = serializers.CharField()
    before = serializers.FloatField()
    after = serializers.FloatField()
    start_time = InstantField(source="start_us")
    end_time = InstantField(source="end_us")
    ongoing = serializers.BooleanField()
    sample = serializers.IntegerField()


class Regressions(ScopedView):
    @scoped_list_schema("metrics", WorseningSerializer)
    def get(self, request: Request) -> Response:
        """The skills that got worse by more than chance explains."""
        overview = Overview(self.scope, self.project.zone)
        return computed_page(
            request, overview.regressions, WorseningSerializer, attrgetter("skill", "metric")
        )
