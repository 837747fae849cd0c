"""The API for coverage: how many calls carry each optional field."""

from operator import attrgetter

from rest_framework import serializers
from rest_framework.fields import CharField, IntegerField

from dashboards.common.api_views import FeatureView, Rows, list_endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.setup import missing_fields
from skillops.telemetry.queries import coverage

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
