"""The API for findings, their mutes and their thresholds."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.parameters import Choice, Repeated, ScopeQuery, Text, build_scope, match_choice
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

MUTED_VALUES = {"false": False, "true": True, "any": None}


class FindingQuery(ScopeQuery):
    kind = Repeated(Choice(KINDS))
    trace_id = Text()
    session_id = Text()
    muted = Choice(MUTED_VALUES, default="false")


def build_finding_filter(query: Mapping[str, Any], project: Project) -> FindingFilter:
    return queries.build_filter(
        project,
        build_scope(query, project),
        kinds=query["kind"],
        muted=MUTED_VALUES[query["muted"]],
        trace_id=ids.canonical(query["trace_id"]),
        session_id=query["session_id"],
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
        return match_choice("kind", kind, list(KINDS))


class FindingThresholdsSerializer(serializers.Serializer):
    max_steps = serializers.IntegerField(min_value=1, max_value=10_000, required=False)
    max_result_bytes = serializers.IntegerField(min_value=1, max_value=2**30, required=False)


class Findings(ProjectView):
    @extend_schema(
        tags=["findings"], parameters=[FindingQuery, Paging], responses=page_schema(CallFindingSerializer)
    )
    def get(self, request: Request) -> Response:
        """The findings that match every filter given, newest first."""
        finding_filter = build_finding_filter(validated(FindingQuery, request.query_params), self.project)
        findings, next_cursor = queries.page(finding_filter, **validated(Paging, request.query_params))
        return Response({"results": CallFindingSerializer(findings, many=True).data, "next": next_cursor})


class Counts(ProjectView):
    @extend_schema(
        tags=["findings"], parameters=[FindingQuery, Paging], responses=page_schema(FindingCountSerializer)
    )
    def get(self, request: Request) -> Response:
        """How many findings there are of each kind for each skill, the commonest first."""
        counts = queries.counts(
            build_finding_filter(validated(FindingQuery, request.query_params), self.project)
        )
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
        """Show the findings again, including those recorded while they were muted."""
        configuration.unmute(actor=self.actor, mute_id=mute_id)
        return Response(status=204)


class Thresholds(ProjectView):
    @extend_schema(tags=["findings"], responses=FindingThresholdsSerializer)
    def get(self, request: Request) -> Response:
        """The limits on the calls in a trace and the bytes in a result, above which a finding is raised."""
        return Response(FindingThresholdsSerializer(configuration.thresholds(self.project.id)).data)

    @extend_schema(
        tags=["findings"], request=FindingThresholdsSerializer, responses=FindingThresholdsSerializer
    )
    def patch(self, request: Request) -> Response:
        """Change the thresholds for traces that arrive from now on. Reprocessing applies them to the past."""
        thresholds = configuration.set_thresholds(
            actor=self.actor, **validated(FindingThresholdsSerializer, request.data)
        )
        return Response(FindingThresholdsSerializer(thresholds).data)
