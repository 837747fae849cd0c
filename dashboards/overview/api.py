"""The API for metrics: in total, by skill and over time, and the skills that got worse."""

from operator import attrgetter, itemgetter
from typing import Any

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, FloatField, IntegerField

from dashboards.common.api_views import FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.common.serializers import MetricsSerializer
from skillops.api.fields import InstantField
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.overview import Overview
from skillops.telemetry.queries.timeline import Timeline

OPENAPI_TAG = "metrics"


class SkillMetricsSerializer(MetricsSerializer):
    skill = CharField(required=False)

    def to_representation(self, instance: tuple[str, metrics.Stats]) -> dict[str, Any]:
        return {"skill": instance[0], **super().to_representation(instance[1])}


class SkillMetrics(FeatureView):
    @list_endpoint(SkillMetricsSerializer, query=ScopeQuery, key=itemgetter(0))
    def get(self) -> Rows:
        """Each skill's metrics over the period, the most called first."""
        skills = metrics.by_skill(self.scope)
        return sorted(skills.items(), key=lambda item: (-item[1].calls, item[0]))


class SummarySerializer(serializers.Serializer):
    current = MetricsSerializer()
    previous = MetricsSerializer(help_text="The period of the same length that ends where this one starts.")


class Summary(FeatureView):
    @endpoint(SummarySerializer, query=ScopeQuery)
    def get(self) -> object:
        """The metrics of all matching calls together."""
        return {"current": metrics.total(self.scope), "previous": metrics.total(self.scope.previous)}


class BucketSerializer(serializers.Serializer):
    start_time = InstantField()
    end_time = InstantField()
    metrics = MetricsSerializer()


class Series(FeatureView):
    @list_endpoint(BucketSerializer, query=ScopeQuery, key=itemgetter("start_time"))
    def get(self) -> Rows:
        """The metrics over time, in buckets aligned to the project's time zone."""
        timeline = Timeline(self.scope, self.project.zone, max_buckets=99)
        return [
            {"start_time": start, "end_time": end, "metrics": stats}
            for (start, end), stats in zip(timeline.windows, timeline.stats(), strict=True)
        ]


class RegressionSerializer(serializers.Serializer):
    """A metric of a skill that got worse."""

    skill = CharField()
    metric = CharField()
    before = FloatField()
    after = FloatField()
    start_time = InstantField(source="start_us")
    end_time = InstantField(source="end_us")
    ongoing = BooleanField(help_text="The regression lasts to the end of the period.")
    sample = IntegerField(help_text="How many calls `after` is measured from.")


class Regressions(FeatureView):
    @list_endpoint(RegressionSerializer, query=ScopeQuery, key=attrgetter("skill", "metric"))
    def get(self) -> Rows:
        """The skills that got worse by more than chance explains."""
        return Overview(self.scope, self.project.zone).regressions
