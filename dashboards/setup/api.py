from operator import attrgetter

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common import parameters
from dashboards.setup import missing_fields
from skillops.api.access import ProjectView
from skillops.api.paging import Paging, computed_page, page_schema
from skillops.telemetry.queries import coverage


class CoverageSerializer(serializers.Serializer):
    field = serializers.CharField(help_text=f"One of {', '.join(missing_fields.ADVICE)}.")
    state = serializers.CharField(help_text=f"One of {', '.join(coverage.STATES)}.")
    have = serializers.IntegerField(help_text="Calls that carry it; for `price`, model calls that have one.")
    total = serializers.IntegerField(help_text="Those that should.")
    disables = serializers.SerializerMethodField()

    def get_disables(self, one: coverage.Coverage) -> str:
        return str(missing_fields.ADVICE[one.field].disables)


class Coverage(ProjectView):
    @extend_schema(
        tags=["metrics"],
        parameters=[*parameters.PARAMETERS, Paging],
        responses=page_schema(CoverageSerializer),
    )
    def get(self, request: Request) -> Response:
        """Which optional fields the period's calls carry."""
        scope = parameters.scope_of(request.query_params, self.project)
        return computed_page(request, coverage.measure(scope), CoverageSerializer, attrgetter("field"))
