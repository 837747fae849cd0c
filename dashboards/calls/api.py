"""The API for listing and exporting calls."""

from itertools import chain
from operator import attrgetter

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.calls import exports
from dashboards.common.call_query import CallQuery, build_call_filter
from dashboards.common.parameters import Choice
from dashboards.common.serializers import CallSerializer
from skillops.accounts.models import Project
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField
from skillops.api.paging import Paging, computed_page, page_schema, validated
from skillops.telemetry.queries import call_list
from skillops.telemetry.queries.call_list import CallFilter


class CallListQuery(CallQuery):
    order = Choice(call_list.SORT_RANKS, default="newest")


class Calls(ProjectView):
    @extend_schema(tags=["calls"], parameters=[CallListQuery, Paging], responses=page_schema(CallSerializer))
    def get(self, request: Request) -> Response:
        """The calls that match every filter given."""
        query, paging = (validated(kind, request.query_params) for kind in (CallListQuery, Paging))
        calls, next_cursor = call_list.page(
            build_call_filter(query, self.project), order=query["order"], **paging
        )
        return Response({"results": CallSerializer(calls, many=True).data, "next": next_cursor})


class DotSerializer(serializers.Serializer):
    calls = serializers.IntegerField(help_text="How many calls this point represents, itself included.")
    failed = serializers.BooleanField()
    start_time = InstantField(source="start_us")
    duration_ms = serializers.FloatField(allow_null=True)
    skill = serializers.CharField()
    trace_id = serializers.CharField()
    span_id = serializers.CharField()


class Scatter(ProjectView):
    @extend_schema(tags=["calls"], parameters=[CallQuery, Paging], responses=page_schema(DotSerializer))
    def get(self, request: Request) -> Response:
        """One matching call from each cell of a grid of time and duration."""
        points = call_list.scatter(_call_filter(request, self.project))
        return computed_page(request, points, DotSerializer, attrgetter("trace_id", "span_id"))


class CallsAsCSV(ProjectView):
    @extend_schema(tags=["calls"], parameters=[CallQuery], responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Every matching call, newest first, for a spreadsheet."""
        return _download(request, self.project, exports.CSV, "csv")


class CallsAsJSONLines(ProjectView):
    @extend_schema(
        tags=["calls"],
        parameters=[CallQuery],
        responses={(200, exports.JSON_LINES.content_type): OpenApiTypes.STR},
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """Every matching call, newest first, one JSON object a line."""
        return _download(request, self.project, exports.JSON_LINES, "jsonl")


def _call_filter(request: Request, project: Project) -> CallFilter:
    return build_call_filter(validated(CallQuery, request.query_params), project)


def _download(request: Request, project: Project, kind: exports.Format, suffix: str) -> StreamingHttpResponse:
    batches = call_list.batches(_call_filter(request, project))
    # Read the first batch before the headers are sent, so that a failure can still be an error response.
    first = next(batches, [])
    disposition = content_disposition_header(True, f"{project.slug}-calls.{suffix}")
    return StreamingHttpResponse(
        kind.stream(chain([first], batches), project.zone),
        content_type=kind.content_type,
        headers={"Content-Disposition": disposition},
    )
