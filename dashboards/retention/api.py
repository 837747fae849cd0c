from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.core.times import HOUR
from skillops.retention import erasures, policies
from skillops.retention.models import Erasure, Retention

TAGS = ["retention"]


class RetentionDaysSerializer(serializers.Serializer):
    """Null keeps for ever, and a field that is left out stays as it is."""

    trace_days = serializers.IntegerField(required=False, allow_null=True)
    rollup_days = serializers.IntegerField(required=False, allow_null=True)


class RetentionSerializer(serializers.Serializer):
    trace_days = serializers.IntegerField(allow_null=True)
    rollup_days = serializers.IntegerField(allow_null=True)
    traces_expired_before = InstantField(allow_null=True, help_text="Earlier spans are refused.")
    rollups_expired_before = InstantField(allow_null=True)
    deleting = serializers.BooleanField(help_text="Whether something that has expired is still stored.")
    error = NullIfEmptyField()


class RetentionPreviewSerializer(serializers.Serializer):
    traces_before = InstantField(source="traces_before_us", allow_null=True)
    spans = serializers.IntegerField()
    suspects = serializers.IntegerField()
    feedback = serializers.IntegerField()
    verdicts = serializers.IntegerField(help_text="These lose their copy of the request, and stay.")
    rollups_before = InstantField(source="rollups_before_us", allow_null=True)
    rolled_up_calls = serializers.IntegerField(help_text="Calls that the deleted rollups count.")


class ErasureRequestSerializer(serializers.Serializer):
    user_id = serializers.CharField(
        trim_whitespace=False, help_text="If no data has exactly this id, the spaces around it are left out."
    )
    reference = serializers.CharField(
        default="", allow_blank=True, help_text="Such as a ticket's number. It is kept for ever."
    )


class ErasureQuery(Paging):
    user_id = serializers.CharField(required=False, trim_whitespace=False)


class ErasureSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    user_id = NullIfEmptyField(help_text="Null from the state `scrubbing` on.")
    reference = NullIfEmptyField()
    state = serializers.CharField(help_text=f"In order: {', '.join(Erasure.State.values)}.")
    found = serializers.BooleanField(
        allow_null=True, help_text="Whether the user had any data. Null until that is known."
    )
    summary = serializers.CharField(help_text="The state in words, or that nothing was found.")
    waiting_for = NullIfEmptyField(help_text=", ".join(Erasure.Wait.values))
    error = NullIfEmptyField()
    traces = serializers.IntegerField(allow_null=True, help_text="Null until they are found.")
    cases = serializers.IntegerField()
    copies = serializers.IntegerField(help_text="Suspects, verdicts and feedback.")
    redacted = serializers.IntegerField(
        help_text="Records that stay, such as shared cases, without the user."
    )
    still_quoted = serializers.ListField(
        child=serializers.CharField(), help_text="The registered versions whose descriptions quote the user."
    )
    still_listed = serializers.ListField(
        child=serializers.CharField(), help_text="The whitelists and groups that had the id at the request."
    )
    requested_by = serializers.CharField()
    requested_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)


def days_in(given: Any, project: Project) -> dict[str, Any]:
    return audit.snapshot(policies.get(project), policies.DAYS_FIELDS) | validated(
        RetentionDaysSerializer, given
    )


def _shown(policy: Retention) -> Response:
    shown = audit.snapshot(policy, (*policies.DAYS_FIELDS, "deleting", "error")) | {
        "traces_expired_before": policy.closed_hour * HOUR or None,
        "rollups_expired_before": policy.rollups_closed_hour * HOUR or None,
    }
    return Response(RetentionSerializer(shown).data)


class ProjectRetention(ProjectView):
    @extend_schema(tags=TAGS, responses=RetentionSerializer)
    def get(self, request: Request) -> Response:
        """How long traces and rollups are kept."""
        return _shown(policies.get(self.project))

    @extend_schema(tags=TAGS, request=RetentionDaysSerializer, responses=RetentionSerializer)
    def patch(self, request: Request) -> Response:
        """Change it. What is older is deleted for good, which counts as `pending`."""
        days = days_in(request.data, self.project)
        return _shown(policies.update(project=self.project, by=self.actor.user, **days))


class RetentionPreview(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=TAGS, parameters=[RetentionDaysSerializer], responses=RetentionPreviewSerializer)
    def get(self, request: Request) -> Response:
        """What a change would delete at once."""
        found = policies.preview(self.project, **days_in(request.query_params, self.project))
        return Response(RetentionPreviewSerializer(found).data)


class Erasures(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(
        tags=TAGS,
        operation_id="erasures_list",
        parameters=[ErasureQuery],
        responses=page_schema(ErasureSerializer),
    )
    def get(self, request: Request) -> Response:
        """The erasures, the latest first. `user_id` finds a user's by a keyed digest."""
        user_id = validated(ErasureQuery, request.query_params).get("user_id")
        jobs = erasures.for_user(self.project, user_id) if user_id else erasures.for_project(self.project)
        return page(request, jobs, ErasureSerializer)

    @extend_schema(tags=TAGS, request=ErasureRequestSerializer, responses={202: ErasureSerializer})
    def post(self, request: Request) -> Response:
        """Erase an end user's traces and every copy of them. It counts as `pending` until it is `done`."""
        given = validated(ErasureRequestSerializer, request.data)
        job = erasures.request(project=self.project, by=self.actor.user, **given)
        return Response(ErasureSerializer(job).data, status=202)


class ErasureDetail(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=TAGS, responses=ErasureSerializer)
    def get(self, request: Request, erasure_id: int) -> Response:
        """How far an erasure has come. `done` means that the data is off the disk."""
        return Response(ErasureSerializer(erasures.get(self.project, erasure_id)).data)
