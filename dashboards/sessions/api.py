"""The API for listing traces, and for the totals of sessions and end users."""

from django.conf import settings
from rest_framework import serializers
from rest_framework.fields import CharField, FloatField, IntegerField

from dashboards.common import labels
from dashboards.common.api_views import FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.call_query import SearchText, build_search
from dashboards.common.parameters import Choice, Repeated, ScopeQuery, build_scope
from skillops.api.fields import InstantField, NullIfEmptyField, StringListField
from skillops.api.paging import Paging
from skillops.telemetry import periods
from skillops.telemetry.queries import sessions, trace_list


class TraceSummarySerializer(serializers.Serializer):
    trace_id = CharField()
    session_id = NullIfEmptyField()
    user_id = NullIfEmptyField()
    agent = NullIfEmptyField(help_text="The agent that took the request.")
    start_time = InstantField(source="start_us")
    duration_ms = FloatField(allow_null=True)
    request = NullIfEmptyField(help_text="The start of what the user asked.")
    reply = NullIfEmptyField(help_text="The start of the agent's reply.")
    span_count = IntegerField()
    call_count = IntegerField(source="calls")
    failed_count = IntegerField(source="failed")


class TraceTotalsSerializer(serializers.Serializer):
    trace_count = IntegerField(source="traces")
    call_count = IntegerField(source="calls")
    failed_count = IntegerField(source="failed")
    first_time = InstantField(source="first_us", help_text="When the first trace started.")
    last_time = InstantField(source="last_us", help_text="When the last trace started.")


class SessionSerializer(TraceTotalsSerializer):
    session_id = CharField(source="id")
    user_ids = StringListField(max_length=sessions.MAX_USERS_LISTED)
    request = NullIfEmptyField(help_text="The start of what was asked first.")


class EndUserSerializer(TraceTotalsSerializer):
    user_id = CharField(source="id")
    session_count = IntegerField(source="sessions")


class SearchedPeriodSerializer(serializers.Serializer):
    start_time = InstantField()
    end_time = InstantField()


class TraceListSerializer(serializers.Serializer):
    results = TraceSummarySerializer(many=True)
    next = CharField(allow_null=True)
    searched = SearchedPeriodSerializer(
        help_text="The period that the list covers. If a search ran out of time, the period starts where "
        "the search stopped, and `next` continues from there."
    )


class TraceListQuery(Paging, ScopeQuery):
    dimensions = ("environment", "channel", "agent", "server")

    session_id = CharField(required=False, trim_whitespace=False)
    user_id = CharField(required=False, trim_whitespace=False)
    q = SearchText("Literal text in a request, reply, params, result, error or attribute, even if masked.")
    status = Repeated(
        Choice(labels.STATUS),
        "A call or span of the trace has this status. `success` matches traces that match no other status.",
    )


class SessionQuery(Paging):
    user_id = CharField(trim_whitespace=False)


class Traces(FeatureView):
    @endpoint(TraceListSerializer, query=TraceListQuery, operation_id="traces_list")
    def get(self) -> object:
        """Traces, including those with no call. Newest first, or oldest first within a session.

        With `session_id` or `user_id`, no period applies unless one is given. `agent` matches a trace in
        which that agent took part, and `server` a trace with a call on that server. `hide_built_in` leaves
        out a trace whose calls are all of built-in tools.
        """
        query = self.query
        scope, search = build_scope(query, self.project), build_search(query["q"], self.project)
        id_filters = {name: query[name] for name in ("session_id", "user_id") if name in query}
        if id_filters and not any(query[name] for name in ("period", "from", "to")):
            scope = scope.replace(start_us=0, end_us=periods.LATEST_US)
        trace_filter = trace_list.TraceFilter(scope, search, query["status"], **id_filters)
        results = trace_list.page(trace_filter, **self.paging, seconds=settings.QUERY_TIMEOUT_S)
        searched = {"start_time": results.stopped_at_us or scope.start_us, "end_time": scope.end_us}
        return {"results": results.summaries, "next": results.next_cursor, "searched": searched}


class Sessions(FeatureView):
    @list_endpoint(SessionSerializer, query=SessionQuery, operation_id="sessions_list")
    def get(self) -> Rows:
        """An end user's sessions, newest first. The totals count only that user's traces."""
        return sessions.user_sessions(self.project.id, **self.query)


class SessionDetail(FeatureView):
    @endpoint(SessionSerializer)
    def get(self, session_id: str) -> object:
        """A session's totals."""
        return sessions.totals(self.project.id, "session_id", session_id)


class EndUserDetail(FeatureView):
    @endpoint(EndUserSerializer)
    def get(self, user_id: str) -> object:
        """An end user's totals."""
        return sessions.totals(self.project.id, "user_id", user_id)
