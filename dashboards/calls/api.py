"""The API for listing and exporting calls."""

from itertools import chain
from operator import attrgetter

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, FloatField, IntegerField

from dashboards.calls import exports
from dashboards.common.api_views import FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.call_query import CallQuery, build_call_filter
from dashboards.common.parameters import Choice
from dashboards.common.serializers import CallSerializer
from skillops.api.fields import InstantField
from skillops.telemetry.queries import call_list
from skillops.telemetry.queries.call_list import CallFilter


class CallListQuery(CallQuery):
    order = Choice(call_list.SORT_RANKS, default="newest")


class CallView(FeatureView):
    @property
    def call_filter(self) -> CallFilter:
        return build_call_filter(self.query, self.project)

    def export(self, file_format: exports.Format, suffix: str) -> StreamingHttpResponse:
        chunks = call_list.batches(self.call_filter)
        # Read the first chunk before the headers are sent, so that a failure can still be an error response.
        first_chunk = next(chunks, [])
        disposition = content_disposition_header(True, f"{self.project.slug}-calls.{suffix}")
        return StreamingHttpResponse(
            file_format.stream(chain([first_chunk], chunks), self.project.zone),
            content_type=file_format.content_type,
            headers={"Content-Disposition": disposition},
        )


class Calls(CallView):
    @list_endpoint(CallSerializer, query=CallListQuery)
    def get(self) -> Rows:
        """The calls that match every filter given."""
        return call_list.page(self.call_filter, order=self.query["order"], **self.paging)


class ScatterPointSerializer(serializers.Serializer):
    calls = IntegerField(help_text="How many calls this point represents, itself included.")
    failed = BooleanField()
    start_time = InstantField(source="start_us")
    duration_ms = FloatField(allow_null=True)
    skill = CharField()
    trace_id = CharField()
    span_id = CharField()


class Scatter(CallView):
    @list_endpoint(ScatterPointSerializer, query=CallQuery, key=attrgetter("trace_id", "span_id"))
    def get(self) -> Rows:
        """One matching call from each cell of a grid of time and duration."""
        return call_list.scatter(self.call_filter)


class CallsAsCSV(CallView):
    @endpoint({(200, "text/csv"): OpenApiTypes.STR}, query=CallQuery)
    def get(self) -> StreamingHttpResponse:
        """Every matching call, newest first, for a spreadsheet."""
        return self.export(exports.CSV, "csv")


class CallsAsJSONLines(CallView):
    @endpoint({(200, exports.JSON_LINES.content_type): OpenApiTypes.STR}, query=CallQuery)
    def get(self) -> StreamingHttpResponse:
        """Every matching call, newest first, one JSON object a line."""
        return self.export(exports.JSON_LINES, "jsonl")
