"""The API for one trace and its spans."""

from operator import attrgetter

from rest_framework import serializers
from rest_framework.fields import CharField, FloatField, IntegerField

from dashboards.common.api_views import FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.serializers import CallFindingSerializer, CallSerializer, SpanSerializer
from dashboards.traces.nodes import received_spans
from skillops.api.fields import InstantField, StringListField
from skillops.findings import queries
from skillops.telemetry.queries import traces


class TraceUsageSerializer(serializers.Serializer):
    llm_calls = IntegerField(help_text="The number of model calls.")
    input_tokens = IntegerField()
    output_tokens = IntegerField()
    cached_input_tokens = IntegerField()
    cost_usd = FloatField(allow_null=True)
    unpriced_calls = IntegerField(help_text="Model calls of unknown cost, which `cost_usd` leaves out.")
    uncertain_calls = IntegerField(help_text="Model calls that are in `cost_usd`, but may be mispriced.")
    models = StringListField()


class TraceSerializer(serializers.Serializer):
    trace_id = CharField()
    session_id = CharField(allow_null=True)
    user_id = CharField(allow_null=True)
    agent = CharField(allow_null=True, help_text="The agent that took the request.")
    start_time = InstantField()
    duration_ms = FloatField(allow_null=True)
    request = CharField(allow_null=True, help_text="The start of what the user asked.")
    reply = CharField(allow_null=True, help_text="The start of the agent's reply.")
    span_count = IntegerField()
    missing_parents = StringListField(help_text="Spans that are named as a parent but were never received.")
    usage = TraceUsageSerializer()
    calls = CallSerializer(many=True)
    findings = CallFindingSerializer(many=True)
    muted_findings = IntegerField(help_text="How many muted findings `findings` leaves out.")


class TraceDetail(FeatureView):
    @endpoint(TraceSerializer)
    def get(self, trace_id: str) -> object:
        """One trace and its calls. No period applies."""
        trace = traces.load(self.project.id, trace_id)
        spans, summary = trace.tree.in_start_order, trace.summary
        findings = queries.for_trace(self.project, trace)
        return {
            "trace_id": trace.trace_id,
            "session_id": trace.first_value("session_id") or None,
            "user_id": trace.first_value("user_id") or None,
            "agent": (summary and summary.agent) or None,
            "start_time": spans[0].start_us,
            "duration_ms": summary.duration_ms if summary else None,
            "request": (summary and summary.request) or None,
            "reply": (summary and summary.reply) or None,
            "span_count": len(received_spans(trace)),
            "missing_parents": trace.missing_parents,
            "usage": trace.usage,
            "calls": trace.calls,
            "findings": [finding for finding in findings if not finding.muted],
            "muted_findings": sum(finding.muted for finding in findings),
        }


class TraceSpans(FeatureView):
    @list_endpoint(SpanSerializer, key=attrgetter("span_id"))
    def get(self, trace_id: str) -> Rows:
        """A trace's spans as they were received, parents first."""
        return received_spans(traces.load(self.project.id, trace_id))
