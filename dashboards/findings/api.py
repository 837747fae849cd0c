"""The API for findings, their mutes and their thresholds."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, IntegerField
from rest_framework.response import Response

from dashboards.common.api_views import EditorView, FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import Choice, Repeated, ScopeQuery, Text, build_scope, match_choice
from dashboards.common.serializers import CallFindingSerializer
from skillops.accounts.models import Project
from skillops.api.fields import InstantField
from skillops.core import ids
from skillops.findings import configuration, queries
from skillops.findings.kinds import KINDS
from skillops.findings.queries import FindingFilter

MUTED_VALUES = {"false": False, "true": True, "any": None}  # the parameter `muted`; None does not filter


class FindingQuery(ScopeQuery):
    kind = Repeated(Choice(KINDS))
    trace_id = Text()
    session_id = Text()
    muted = Choice(MUTED_VALUES, "Whether to list muted findings, unmuted findings, or any.", default="false")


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
    kind = CharField()
    skill = CharField()
    findings = IntegerField()
    latest_time = InstantField(source="latest_us")
    muted = BooleanField()


class MuteSerializer(serializers.Serializer):
    id = IntegerField(read_only=True)
    skill = CharField(max_length=256)
    kind = CharField(help_text=", ".join(KINDS))
    reason = CharField(max_length=1000, allow_blank=True, default="")
    muted_by = CharField(read_only=True)
    created_at = DateTimeField(read_only=True)

    def validate_kind(self, kind: str) -> str:
        return match_choice("kind", kind, list(KINDS))


class FindingThresholdsSerializer(serializers.Serializer):
    max_steps = IntegerField(min_value=1, max_value=10_000, required=False, help_text="Calls in one trace.")
    max_result_bytes = IntegerField(min_value=1, max_value=2**30, required=False)


class Findings(FeatureView):
    @list_endpoint(CallFindingSerializer, query=FindingQuery)
    def get(self) -> Rows:
        """The findings that match every filter given, newest first."""
        return queries.page(build_finding_filter(self.query, self.project), **self.paging)


class Counts(FeatureView):
    @list_endpoint(FindingCountSerializer, query=FindingQuery, key=attrgetter("kind", "skill"))
    def get(self) -> Rows:
        """How many findings there are of each kind for each skill, the commonest first."""
        return queries.counts(build_finding_filter(self.query, self.project))


class Mutes(EditorView):
    @list_endpoint(MuteSerializer)
    def get(self) -> Rows:
        """The kinds that are muted, by skill."""
        return self.project.mutes.select_related("muted_by")

    @endpoint({200: MuteSerializer, 201: MuteSerializer}, body=MuteSerializer)
    def post(self) -> object:
        """Hide one kind of finding for one skill, in past and future traces. 200 if it is hidden already."""
        mute, is_new = configuration.mute(actor=self.actor, **self.body)
        return Response(MuteSerializer(mute).data, status=201 if is_new else 200)


class MuteDetail(EditorView):
    @endpoint({204: None})
    def delete(self, mute_id: int) -> None:
        """Show the findings again, including those recorded while they were muted."""
        configuration.unmute(actor=self.actor, mute_id=mute_id)


class Thresholds(FeatureView):
    @endpoint(FindingThresholdsSerializer)
    def get(self) -> object:
        """How many calls a trace may have, and how many bytes a result, before a finding is raised."""
        return configuration.thresholds(self.project.id)

    @endpoint(FindingThresholdsSerializer, body=FindingThresholdsSerializer)
    def patch(self) -> object:
        """Change the thresholds for traces that arrive from now on. Past traces need reprocessing."""
        return configuration.set_thresholds(actor=self.actor, **self.body)
