from operator import attrgetter
from typing import Any

from django.http import QueryDict
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common import parameters
from dashboards.common.call_query import choice
from dashboards.common.serializers import CallFindingSerializer
from skillops.accounts.models import Project
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField
from skillops.api.paging import Paging, computed_page, page, page_schema, validated
from skillops.core import ids
from skillops.findings import configuration, queries
from skillops.findings.kinds import KINDS
from skillops.findings.queries import FindingFilter

MUTED = {"false": False, "true": True, "any": None}
PARAMETERS: list[Any] = [
    *parameters.PARAMETERS,
    OpenApiParameter("kind", str, many=True, enum=list(KINDS)),
    OpenApiParameter("trace_id", str),
    OpenApiParameter("session_id", str),
    OpenApiParameter("muted", str, enum=list(MUTED), default="false"),
    Paging,
]


def question_of(query: QueryDict, project: Project) -> FindingFilter:
    return queries.build_filter(
        project,
        parameters.scope_of(query, project),
        kinds=[choice("kind", kind, list(KINDS)) for kind in query.getlist("kind") if kind],
        muted=MUTED[choice("muted", query.get("muted") or "false", MUTED)],
        trace_id=ids.canonical(query.get("trace_id", "")),
        session_id=query.get("session_id", ""),
    )


class FindingCountSerializer(serializers.Serializer):
    kind = serializers.CharField()
    skill = serializers.CharField()
    findings = serializers.IntegerField()
    latest_time = InstantField(source="latest_us")
    muted = serializers.BooleanField()


class MuteSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    skill = serializers.CharField(max_length=256)
    kind = serializers.CharField(help_text=", ".join(KINDS))
    reason = serializers.CharField(max_length=1000, allow_blank=True, default="")
    muted_by = serializers.CharField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)

    def validate_kind(self, kind: str) -> str:
        return choice("kind", kind, list(KINDS))


class FindingThresholdsSerializer(serializers.Serializer):
    max_steps = serializers.IntegerField(min_value=1, max_value=10_000, required=False)
    max_result_bytes = serializers.IntegerField(min_value=1, max_value=2**30, required=False)


class Findings(ProjectView):
    @extend_schema(tags=["findings"], parameters=PARAMETERS, responses=page_schema(CallFindingSerializer))
    def get(self, request: Request) -> Response:
        """The findings that match every filter given, newest first."""
        query = request.query_params
        found, next_cursor = queries.page(question_of(query, self.project), **validated(Paging, query))
        return Response({"results": CallFindingSerializer(found, many=True).data, "next": next_cursor})


class Counts(ProjectView):
    @extend_schema(tags=["findings"], parameters=PARAMETERS, responses=page_schema(FindingCountSerializer))
    def get(self, request: Request) -> Response:
        """How many findings there are of each kind for each skill, the commonest first."""
        counts = queries.counts(question_of(request.query_params, self.project))
        return computed_page(request, counts, FindingCountSerializer, attrgetter("kind", "skill"))


class Mutes(ProjectView):
    write_right = Right.EDIT

    @extend_schema(tags=["findings"], parameters=[Paging], responses=page_schema(MuteSerializer))
    def get(self, request: Request) -> Response:
        """The kinds that are muted, by skill."""
        return page(request, self.project.mutes.select_related("muted_by"), MuteSerializer)

    @extend_schema(
        tags=["findings"], request=MuteSerializer, responses={200: MuteSerializer, 201: MuteSerializer}
    )
    def post(self, request: Request) -> Response:
        """Hide one kind of finding for one skill, in past and future traces. 200 if it is hidden already."""
        mute, is_new = configuration.mute(actor=self.actor, **validated(MuteSerializer, request.data))
        return Response(MuteSerializer(mute).data, status=201 if is_new else 200)


class MuteDetail(ProjectView):
    write_right = Right.EDIT

    @extend_schema(tags=["findings"], responses={204: None})
    def delete(self, request: Request, mute_id: int) -> Response:
        """Show the findings again, those from while they were muted included."""
        configuration.unmute(actor=self.actor, mute_id=mute_id)
        return Response(status=204)


class Thresholds(ProjectView):
    @extend_schema(tags=["findings"], responses=FindingThresholdsSerializer)
    def get(self, request: Request) -> Response:
        """The most calls in a trace, and the most bytes in a result, that raise no finding."""
        return Response(FindingThresholdsSerializer(configuration.thresholds(self.project.id)).data)

    @extend_schema(
        tags=["findings"], request=FindingThresholdsSerializer, responses=FindingThresholdsSerializer
    )
    def patch(self, request: Request) -> Response:
        """Change them for traces that settle from now on. A resettlement applies them to the past."""
        row = configuration.set_thresholds(
            actor=self.actor, **validated(FindingThresholdsSerializer, request.data)
        )
        return Response(FindingThresholdsSerializer(row).data)
