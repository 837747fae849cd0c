"""The API for a skill's versions, latency and failures. Without `?skill=`, a route covers every skill."""

from operator import attrgetter, itemgetter

from rest_framework import serializers
from rest_framework.fields import CharField, FloatField, IntegerField, ListField
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.parameters import ScopedView, scoped_list_schema
from dashboards.common.serializers import MetricsSerializer
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import computed_page
from skillops.telemetry.queries import failed_calls, metrics
from skillops.telemetry.rollups import latency

LATEST_FAILURES = 100


class VersionMetricsSerializer(serializers.Serializer):
    version = NullIfEmptyField()
    metrics = MetricsSerializer()


class Versions(ScopedView):
    @scoped_list_schema("metrics", VersionMetricsSerializer)
    def get(self, request: Request) -> Response:
        """Each version's metrics, the most called first."""
        versions = metrics.by_version(self.scope)
        rows = [{"version": version, "metrics": stats} for version, stats in versions.items()]
        return computed_page(request, rows, VersionMetricsSerializer, itemgetter("version"))


class LatencyBandSerializer(serializers.Serializer):
    above_ms = FloatField()
    up_to_ms = FloatField(help_text="Included. Calls that took no time have a band from 0 to 0.")
    calls = IntegerField()


class Latency(ScopedView):
    @scoped_list_schema("metrics", LatencyBandSerializer)
    def get(self, request: Request) -> Response:
        """A histogram of durations, in bands of equal width on a log scale."""
        bands = latency.bands(metrics.total(self.scope).histogram)
        return computed_page(request, bands, LatencyBandSerializer, attrgetter("up_to_ms"))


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
    outcome = NullIfEmptyField()
    fallback = NullIfEmptyField()
    failed_below = NullIfEmptyField()


class LatestFailures(ScopedView):
    @scoped_list_schema("metrics", FailedCallSerializer)
    def get(self, request: Request) -> Response:
        """The latest 100 failed calls, in brief."""
        calls = failed_calls.latest(self.scope, LATEST_FAILURES)
        return computed_page(request, calls, FailedCallSerializer, attrgetter("trace_id", "span_id"))


class ErrorGroupSerializer(serializers.Serializer):
    error_class = CharField()
    error_group = NullIfEmptyField(help_text="The message without its ids and numbers, or else the code.")
    failed = IntegerField()
    first_seen = InstantField(source="first_us", help_text="Within the period.")
    last_seen = InstantField(source="last_us")
    failed_below = ListField(child=CharField(), help_text="Nested skills in which some of them started.")
    example = FailedCallSerializer(allow_null=True, help_text="The latest.")


class ErrorGroups(ScopedView):
    @scoped_list_schema("metrics", ErrorGroupSerializer)
    def get(self, request: Request) -> Response:
        """Failed calls by class and grouped message: the 1,000 most frequent."""
        groups = failed_calls.groups(self.scope)
        return computed_page(request, groups, ErrorGroupSerializer, attrgetter("error_class", "error_group"))


class FailureOriginSerializer(serializers.Serializer):
    failed_below = NullIfEmptyField(help_text="Null for failures that started in the call itself.")
    failed = IntegerField()


class FailureOrigins(ScopedView):
    @scoped_list_schema("metrics", FailureOriginSerializer)
    def get(self, request: Request) -> Response:
        """Failed calls by the nested skill in which the failure started."""
        origins = failed_calls.origins(self.scope)
        return computed_page(request, origins, FailureOriginSerializer, attrgetter("failed_below"))
