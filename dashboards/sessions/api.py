"""The API for listing traces, and for the totals of sessions and end users."""

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common import labels
from dashboards.common.call_query import SearchText, build_search
from dashboards.common.parameters import Choice, Repeated, ScopeQuery, build_scope
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, page_schema, validated
from skillops.telemetry import periods
from skillops.telemetry.queries import sessions, trace_list


class TurnSerializer(serializers.Serializer):
    """The summary of one trace."""

    trace_id = serializers.CharField()
    session_id = NullIfEmptyField()
    user_id = NullIfEmptyField()
    start_time = InstantField(source="start_us")
    duration_ms = serializers.FloatField(allow_null=True)
    request = NullIfEmptyField(help_text="The start of what the user asked.")
    reply = NullIfEmptyField(help_text="The start of the agent's reply.")
    span_count = serializers.IntegerField()
    call_count = serializers.IntegerField(source="calls")
    failed_count = serializers.IntegerField(source="failed")


class TurnTotalsSerializer(serializers.Serializer):
    trace_count = serializers.IntegerField(source="traces")
    call_count = serializers.IntegerField(source="calls")
    failed_count = serializers.IntegerField(source="failed")
    first_time = InstantField(source="first_us", help_text="When the first trace started.")
    last_time = InstantField(source="last_us", help_text="When the last trace started.")


class SessionSerializer(TurnTotalsSerializer):
    session_id = serializers.CharField(source="id")
    user_ids = serializers.ListField(child=serializers.CharField(), max_length=sessions.MAX_USERS_LISTED)
    request = NullIfEmptyField(help_text="The start of what was asked first.")


class EndUserSerializer(TurnTotalsSerializer):
    user_id = serializers.CharField(source="id")
    session_count = serializers.IntegerField(source="sessions")


class SearchedSerializer(serializers.Serializer):
    start_time = InstantField()
    end_time = InstantField()


class TurnListSerializer(serializers.Serializer):
    results = TurnSerializer(many=True)
    next = serializers.CharField(allow_null=True)
    searched = SearchedSerializer(
        help_text="The period that the list covers. If a search ran out of time, this starts where it "
        "stopped, and `next` continues from there."
    )


class TraceListQuery(Paging, ScopeQuery):
    dimensions = ("environment", "channel")

    session_id = serializers.CharField(required=False, trim_whitespace=False)
    user_id = serializers.CharField(required=False, trim_whitespace=False)
    q = SearchText("Literal text in a request, reply, params, result, error or attribute, masked or not.")
    status = Repeated(
        Choice(labels.STATUS),
        "A call or another span of the trace has this status. `success` is any other trace.",
    )


class SessionQuery(Paging):
    user_id = serializers.CharField(trim_whitespace=False)


class Traces(ProjectView):
    @extend_schema(
        operation_id="traces_list",
        tags=["sessions"],
        parameters=[TraceListQuery],
        responses=TurnListSerializer,
    )
    def get(self, request: Request) -> Response:
        """Traces, including those with no call. Newest first, or oldest first within a session.

        With `session_id` or `user_id`, no period applies unless one is given.
        """
        query = validated(TraceListQuery, request.query_params)
        scope, search = build_scope(query, self.project), build_search(query["q"], self.project)
        owner = {name: query[name] for name in ("session_id", "user_id") if name in query}
        if owner and not any(query[name] for name in ("period", "from", "to")):
            scope = scope.replace(start_us=0, end_us=periods.LATEST_US)
        trace_filter = trace_list.TraceFilter(scope, search, query["status"], **owner)
        found = trace_list.page(
            trace_filter, limit=query["limit"], cursor=query["cursor"], seconds=settings.QUERY_TIMEOUT_S
        )
        searched = {"start_time": found.stopped_at_us or scope.start_us, "end_time": scope.end_us}
        answer = {"results": found.summaries, "next": found.next_cursor, "searched": searched}
        return Response(TurnListSerializer(answer).data)


class Sessions(ProjectView):
    @extend_schema(
        operation_id="sessions_list",
        tags=["sessions"],
        parameters=[SessionQuery],
        responses=page_schema(SessionSerializer),
    )
    def get(self, request: Request) -> Response:
        """An end user's sessions, newest first. The totals count only that user's traces."""
        found, next_cursor = sessions.user_sessions(
            self.project.id, **validated(SessionQuery, request.query_params)
        )
        return Response({"results": SessionSerializer(found, many=True).data, "next": next_cursor})


class SessionDetail(ProjectView):
    @extend_schema(tags=["sessions"], responses=SessionSerializer)
    def get(self, request: Request, session_id: str) -> Response:
        """A session's totals."""
        return Response(SessionSerializer(sessions.totals(self.project.id, "session_id", session_id)).data)


class EndUserDetail(ProjectView):
    @extend_schema(tags=["sessions"], responses=EndUserSerializer)
    def get(self, request: Request, user_id: str) -> Response:
        """An end user's totals."""
        return Response(EndUserSerializer(sessions.totals(self.project.id, "user_id", user_id)).data)
