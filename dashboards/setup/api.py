"""The API for coverage: how many calls carry each optional field."""

from operator import attrgetter

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.parameters import ScopedView, scoped_list_schema
from dashboards.setup import missing_fields
from skillops.api.paging import computed_page
from skillops.telemetry.queries import coverage


class CoverageSerializer(serializers.Serializer):
    field = serializers.CharField(help_text=f"One of {', '.join(missing_fields.ADVICE)}.")
    state = serializers.CharField(help_text=f"One of {', '.join(coverage.STATES)}.")
    have = serializers.IntegerField(help_text="Calls that carry it; for `price`, model calls that have one.")
    total = serializers.IntegerField(help_text="Calls that should carry it.")
    disables = serializers.SerializerMethodField()

    def get_disables(self, field_coverage: coverage.Coverage) -> str:
        return str(missing_fields.ADVICE[field_coverage.field].disables)


class Coverage(ScopedView):
    @scoped_list_schema("metrics", CoverageSerializer)
    def get(self, request: Request) -> Response:
        """Which optional fields the period's calls carry."""
        return computed_page(request, coverage.measure(self.scope), CoverageSerializer, attrgetter("field"))
