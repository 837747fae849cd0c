from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.core.errors import NotFound
from skillops.telemetry import reprocessing
from skillops.telemetry.models import ResettlementState


class ResettlementPeriodSerializer(serializers.Serializer):
    def get_fields(self) -> dict[str, Any]:
        optional: dict[str, Any] = {"required": False, "allow_blank": True, "allow_null": True}
        return {
            "from": serializers.CharField(
                source="start", help_text="ISO 8601. Default: no bound.", **optional
            ),
            "to": serializers.CharField(source="end", help_text="ISO 8601, not included.", **optional),
            "period": serializers.CharField(help_text="Such as 30d, when there is no `from`.", **optional),
        }


class ResettlementSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    start_time = InstantField(source="start_us", allow_null=True)
    end_time = InstantField(source="end_us", allow_null=True)
    state = serializers.CharField(help_text=", ".join(ResettlementState.values))
    progress = serializers.FloatField(help_text="From 0 to 1.")
    total_spans = serializers.IntegerField(allow_null=True, help_text="Null until the job starts.")
    error = NullIfEmptyField()
    requested_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)


class Resettlements(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(
        tags=["prices"],
        operation_id="resettlements_list",
        parameters=[Paging],
        responses=page_schema(ResettlementSerializer),
    )
    def get(self, request: Request) -> Response:
        """The jobs that settle past traces again, the latest first."""
        return page(request, self.project.resettlements.all(), ResettlementSerializer)

    @extend_schema(
        tags=["prices"], request=ResettlementPeriodSerializer, responses={202: ResettlementSerializer}
    )
    def post(self, request: Request) -> Response:
        """Apply the present prices and error rules to past traces: all of them, unless a period is given."""
        given = validated(ResettlementPeriodSerializer, request.data)
        job = reprocessing.request(
            project=self.project, by=self.actor.user, **{name: text or "" for name, text in given.items()}
        )
        return Response(ResettlementSerializer(job).data, status=202)


class ResettlementDetail(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=["prices"], responses=ResettlementSerializer)
    def get(self, request: Request, job_id: int) -> Response:
        """How far a job has come."""
        if (job := self.project.resettlements.filter(id=job_id).first()) is None:
            raise NotFound(_("This project has no resettlement %d.") % job_id)
        return Response(ResettlementSerializer(job).data)
