"""The API for a skill's versions, latency and failures. Without `?skill=`, a route covers every skill."""

from operator import attrgetter, itemgetter

from rest_framework import serializers
from rest_framework.fields import CharField, FloatField, IntegerField

from dashboards.common.api_views import FeatureView, Rows, list_endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.common.serializers import MetricsSerializer
from skillops.api.fields import InstantField, NullIfEmptyField, StringListField
from skillops.telemetry.queries import failed_calls, metrics
from skillops.telemetry.rollups import latency

OPENAPI_TAG = "metrics"
MAX_LATEST_FAILURES = 100


class VersionMetricsSerializer(serializers.Serializer):
    version = NullIfEmptyField()
    metrics = MetricsSerializer()


class Versions(FeatureView):
    @list_endpoint(VersionMetricsSerializer, query=ScopeQuery, key=itemgetter("version"))
    def get(self) -> Rows:
        """Each version's metrics, the most called first."""
        versions = metrics.by_version(self.scope)
        return [{"version": version, "metrics": stats} for version, stats in versions.items()]


class LatencyBandSerializer(serializers.Serializer):
    above_ms = FloatField()
    up_to_ms = FloatField(help_text="Included. Calls that took no time have a band from 0 to 0.")
    calls = IntegerField()


class Latency(FeatureView):
    @list_endpoint(LatencyBandSerializer, query=ScopeQuery, key=attrgetter("up_to_ms"))
    def get(self) -> Rows:
        """A histogram of durations, in bands of equal width on a log scale."""
        return latency.bands(metrics.total(self.scope).histogram)


class FailedCallSerializer(serializers.Serializer):
    trace_id = CharField()
    span_id = CharField()
    start_time = InstantField(source="start_us")
    skill = CharField()
    version = NullIfEmptyField()
    duration_ms = FloatField(allow_null=True)
    error_class = CharField()
    error_code = NullIfEmptyField()
    error_message = NullIfEmptyField(help_text=f"Its first {failed_calls.MESSAGE_LENGTH} characters.")
    outcome = NullIfEmptyField(help_text="How a first attempt ended, after any fallbacks.")
    fallback = NullIfEmptyField()
    failed_below = NullIfEmptyField(help_text="The nested skill whose failure this call passed up.")


class LatestFailures(FeatureView):
    @list_endpoint(FailedCallSerializer, query=ScopeQuery, key=attrgetter("trace_id", "span_id"))
    def get(self) -> Rows:
        """The latest 100 failed calls, in brief."""
        return failed_calls.latest(self.scope, MAX_LATEST_FAILURES)


class ErrorGroupSerializer(serializers.Serializer):
    error_class = CharField()
    error_group = NullIfEmptyField(help_text="The message without its ids and numbers, or else the code.")
    failed = IntegerField()
    first_seen = InstantField(source="first_us", help_text="Within the period.")
    last_seen = InstantField(source="last_us")
    failed_below = StringListField(help_text="Nested skills in which some of these failures started.")
    example = FailedCallSerializer(allow_null=True, help_text="The group's latest failed call.")


class ErrorGroups(FeatureView):
    @list_endpoint(ErrorGroupSerializer, query=ScopeQuery, key=attrgetter("error_class", "error_group"))
    def get(self) -> Rows:
        """Failed calls by class and grouped message: the 1,000 most frequent."""
        return failed_calls.groups(self.scope)


class FailureOriginSerializer(serializers.Serializer):
    failed_below = NullIfEmptyField(help_text="The nested skill. Null for failures of the call itself.")
    failed = IntegerField()


class FailureOrigins(FeatureView):
    @list_endpoint(FailureOriginSerializer, query=ScopeQuery, key=attrgetter("failed_below"))
    def get(self) -> Rows:
        """Failed calls by the nested skill in which the failure started."""
        return failed_calls.origins(self.scope)
