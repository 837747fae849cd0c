"""The set-up page's API: how many calls carry each optional field, and what was not read."""

from operator import attrgetter

from rest_framework import serializers
from rest_framework.fields import CharField, IntegerField, ListField

from dashboards.common.api_views import FeatureView, Rows, list_endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.setup import missing_fields
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.operations import counters
from skillops.telemetry.queries import coverage, unrecognised

OPENAPI_TAG = "metrics"


class CoverageSerializer(serializers.Serializer):
    field = CharField(help_text=f"One of {', '.join(missing_fields.ADVICE)}.")
    state = CharField(help_text=f"One of {', '.join(coverage.STATES)}.")
    have = IntegerField(help_text="Calls that carry the field. For `price`, model calls that have a price.")
    total = IntegerField(help_text="Calls that should carry the field.")
    disables = serializers.SerializerMethodField(help_text="What does not work without the field.")

    def get_disables(self, field_coverage: coverage.Coverage) -> str:
        return str(missing_fields.ADVICE[field_coverage.field].effect_if_missing)


class Coverage(FeatureView):
    @list_endpoint(CoverageSerializer, query=ScopeQuery, key=attrgetter("field"))
    def get(self) -> Rows:
        """Which optional fields the period's calls carry."""
        return coverage.measure(self.scope)


class DiscardedSerializer(serializers.Serializer):
    signal = CharField(help_text="`logs` or `metrics`.")
    name = NullIfEmptyField(help_text="The log records' event name. Null for metrics and unnamed records.")
    count = IntegerField(source="total", help_text="Log records, or exports of metrics.")
    last_seen = InstantField(source="last_us")
    example = CharField(help_text="The latest record's attribute keys, or the exporter of the metrics.")


class Discarded(FeatureView):
    @list_endpoint(DiscardedSerializer, key=attrgetter("signal", "name"))
    def get(self) -> Rows:
        """The log records and metrics that were accepted and not stored in the last 7 days."""
        return counters.recent_discards(self.project.id)


class PeriodQuery(ScopeQuery):
    dimensions = ()


class UnrecognisedSerializer(serializers.Serializer):
    name = CharField(help_text="The spans' name.")
    service = NullIfEmptyField()
    count = IntegerField(source="spans")
    last_seen = InstantField(source="last_us")
    trace_id = CharField(help_text="Of the latest such span, like `span_id` and `attribute_keys`.")
    span_id = CharField()
    attribute_keys = ListField(child=CharField())


class Unrecognised(FeatureView):
    @list_endpoint(UnrecognisedSerializer, query=PeriodQuery, key=attrgetter("name", "service"))
    def get(self) -> Rows:
        """The period's spans that look like AI traffic and were not understood, by name (at most 100)."""
        return unrecognised.by_name(self.scope)
