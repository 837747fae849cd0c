from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, KnownText
from skillops.api.paging import Paging, checked, listing
from skillops.errors import Refused
from skillops.telemetry import sessions


class TurnSerializer(serializers.Serializer):
    trace_id = serializers.CharField()
    session_id = KnownText()
    user_id = KnownText()
    start_time = InstantField(source="start_us")
    duration_ms = serializers.FloatField(allow_null=True)
    request = KnownText(help_text="The start of what the user asked.")
    reply = KnownText(help_text="The start of what they were told.")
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
    user_ids = serializers.ListField(child=serializers.CharField(), max_length=sessions.USERS_NAMED)
    request = KnownText(help_text="The start of what was asked first.")


class EndUserSerializer(TurnTotalsSerializer):
    user_id = serializers.CharField(source="id")
    session_count = serializers.IntegerField(source="sessions")


class TurnQuery(Paging):
    session_id = serializers.CharField(required=False, trim_whitespace=False)
    user_id = serializers.CharField(required=False, trim_whitespace=False)


class SessionQuery(Paging):
    user_id = serializers.CharField(trim_whitespace=False)


class Turns(ProjectView):
    @extend_schema(
        operation_id="traces_list",
        tags=["sessions"],
        parameters=[TurnQuery],
        responses=listing(TurnSerializer),
    )
    def get(self, request: Request) -> Response:
        """A session's traces from the first, or a user's from the latest, whenever they happened."""
        query = checked(TurnQuery, request.query_params)
        if ("session_id" in query) == ("user_id" in query):
            raise Refused("Give either session_id or user_id.", field="session_id")
        field: sessions.Field = "session_id" if "session_id" in query else "user_id"
        identifier = query.pop(field)
        turns, following = sessions.turns(self.project.id, field, identifier, **query)
        return Response({"results": TurnSerializer(turns, many=True).data, "next": following})


class Sessions(ProjectView):
    @extend_schema(
        operation_id="sessions_list",
        tags=["sessions"],
        parameters=[SessionQuery],
        responses=listing(SessionSerializer),
    )
    def get(self, request: Request) -> Response:
        """A user's part in each of their sessions, the last to start first."""
        found, following = sessions.of_user(self.project.id, **checked(SessionQuery, request.query_params))
        return Response({"results": SessionSerializer(found, many=True).data, "next": following})


class SessionDetail(ProjectView):
    @extend_schema(tags=["sessions"], responses=SessionSerializer)
    def get(self, request: Request, session_id: str) -> Response:
        """One conversation in figures."""
        return Response(SessionSerializer(sessions.totals(self.project.id, "session_id", session_id)).data)


class EndUserDetail(ProjectView):
    @extend_schema(tags=["sessions"], responses=EndUserSerializer)
    def get(self, request: Request, user_id: str) -> Response:
        """One of the agent's users in figures."""
        return Response(EndUserSerializer(sessions.totals(self.project.id, "user_id", user_id)).data)
