"""The API for one trace and its spans."""

from operator import attrgetter

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.serializers import CallFindingSerializer, CallSerializer, SpanSerializer
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField
from skillops.api.paging import Paging, computed_page, page_schema
from skillops.findings import queries
from skillops.telemetry.queries import traces


class TraceUsageSerializer(serializers.Serializer):
    llm_calls = serializers.IntegerField()
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    cached_input_tokens = serializers.IntegerField()
    cost_usd = serializers.FloatField(allow_null=True)
    unpriced_calls = serializers.IntegerField()
    models = serializers.ListField(child=serializers.CharField())


class TraceSerializer(serializers.Serializer):
    trace_id = serializers.CharField()
    session_id = serializers.CharField(allow_null=True)
    user_id = serializers.CharField(allow_null=True)
    start_time = InstantField()
    duration_ms = serializers.FloatField(allow_null=True)
    request = serializers.CharField(allow_null=True, help_text="The start of what the user asked.")
    reply = serializers.CharField(allow_null=True, help_text="The start of the agent's reply.")
    span_count = serializers.IntegerField()
    missing_parents = serializers.ListField(
        child=serializers.CharField(), help_text="Spans that are named as a parent but were never received."
    )
    usage = TraceUsageSerializer()
    calls = CallSerializer(many=True)
    findings = CallFindingSerializer(many=True)
    muted_findings = serializers.IntegerField(help_text="How many further findings are muted.")


class TraceDetail(ProjectView):
    @extend_schema(tags=["traces"], responses=TraceSerializer)
    def get(self, request: Request, trace_id: str) -> Response:
        """One trace and its calls, whenever it happened."""
        trace = traces.load(self.project.id, trace_id)
        spans, summary = trace.tree.in_start_order, trace.summary
        findings = queries.for_trace(self.project, trace)
        fields = {
            "trace_id": trace.trace_id,
            "session_id": trace.first_value("session_id") or None,
            "user_id": trace.first_value("user_id") or None,
            "start_time": spans[0].start_us,
            "duration_ms": summary.duration_ms if summary else None,
            "request": (summary and summary.request) or None,
            "reply": (summary and summary.reply) or None,
            "span_count": len(spans),
            "missing_parents": trace.missing_parents,
            "usage": trace.usage,
            "calls": trace.calls,
            "findings": [finding for finding in findings if not finding.muted],
            "muted_findings": sum(finding.muted for finding in findings),
        }
        return Response(TraceSerializer(fields).data)


class TraceSpans(ProjectView):
    @extend_schema(tags=["traces"], parameters=[Paging], responses=page_schema(SpanSerializer))
    def get(self, request: Request, trace_id: str) -> Response:
        """A trace's spans as they were received, parents first."""
        return computed_page(
            request,
            traces.load(self.project.id, trace_id).tree.top_down,
            SpanSerializer,
            attrgetter("span_id"),
        )
