"""The API for retention settings, and for erasing an end user."""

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
    """Null means for ever. A field that is left out is not changed."""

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
    verdicts = serializers.IntegerField(help_text="Verdicts that are kept, without their request.")
    rollups_before = InstantField(source="rollups_before_us", allow_null=True)
    rolled_up_calls = serializers.IntegerField(help_text="Calls that the deleted rollups count.")


class ErasureRequestSerializer(serializers.Serializer):
    user_id = serializers.CharField(
        trim_whitespace=False, help_text="If no data has exactly this id, surrounding spaces are trimmed."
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
        help_text="Records that are kept with the user removed, such as shared cases."
    )
    still_quoted = serializers.ListField(
        child=serializers.CharField(), help_text="The registered versions whose descriptions quote the user."
    )
    still_listed = serializers.ListField(
        child=serializers.CharField(),
        help_text="The whitelists and groups that held the id when the erasure was requested.",
    )
    requested_by = serializers.CharField()
    requested_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)


def requested_days(changes: Any, project: Project) -> dict[str, Any]:
    """The project's retention periods, with the validated `changes` applied."""
    current = audit.snapshot(policies.get(project), policies.DAYS_FIELDS)
    return current | validated(RetentionDaysSerializer, changes)


def _policy_response(policy: Retention) -> Response:
    fields = audit.snapshot(policy, (*policies.DAYS_FIELDS, "deleting", "error")) | {
        "traces_expired_before": policy.closed_hour * HOUR or None,
        "rollups_expired_before": policy.rollups_closed_hour * HOUR or None,
    }
    return Response(RetentionSerializer(fields).data)


class ProjectRetention(ProjectView):
    @extend_schema(tags=TAGS, responses=RetentionSerializer)
    def get(self, request: Request) -> Response:
        """How long traces and rollups are kept."""
        return _policy_response(policies.get(self.project))

    @extend_schema(tags=TAGS, request=RetentionDaysSerializer, responses=RetentionSerializer)
    def patch(self, request: Request) -> Response:
        """Change retention. Older data is deleted for good, and is `pending` in `/status` until then."""
        days = requested_days(request.data, self.project)
        return _policy_response(policies.update(project=self.project, by=self.actor.user, **days))


class RetentionPreview(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=TAGS, parameters=[RetentionDaysSerializer], responses=RetentionPreviewSerializer)
    def get(self, request: Request) -> Response:
        """What a change would delete at once."""
        result = policies.preview(self.project, **requested_days(request.query_params, self.project))
        return Response(RetentionPreviewSerializer(result).data)


class Erasures(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(
        tags=TAGS,
        operation_id="erasures_list",
        parameters=[ErasureQuery],
        responses=page_schema(ErasureSerializer),
    )
    def get(self, request: Request) -> Response:
        """The erasures, newest first. `user_id` is matched by a keyed hash, since the id is not kept."""
        user_id = validated(ErasureQuery, request.query_params).get("user_id")
        jobs = erasures.for_user(self.project, user_id) if user_id else erasures.for_project(self.project)
        return page(request, jobs, ErasureSerializer)

    @extend_schema(tags=TAGS, request=ErasureRequestSerializer, responses={202: ErasureSerializer})
    def post(self, request: Request) -> Response:
        """Erase an end user's traces and every copy of them. It is `pending` in `/status` until done."""
        fields = validated(ErasureRequestSerializer, request.data)
        job = erasures.request(project=self.project, by=self.actor.user, **fields)
        return Response(ErasureSerializer(job).data, status=202)


class ErasureDetail(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=TAGS, responses=ErasureSerializer)
    def get(self, request: Request, erasure_id: int) -> Response:
        """The progress of an erasure. `done` means that the data is off the disk."""
        return Response(ErasureSerializer(erasures.get(self.project, erasure_id)).data)
