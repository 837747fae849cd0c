"""The API for retention settings, and for erasing an end user."""

from typing import Any

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, IntegerField

from dashboards.common.api_views import AdminView, FeatureView, Rows, endpoint, list_endpoint
from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.api.fields import InstantField, NullIfEmptyField, OptionalTextField, StringListField
from skillops.api.paging import Paging
from skillops.core.times import HOUR
from skillops.retention import erasures, policies
from skillops.retention.models import Erasure, Retention


class RetentionDaysSerializer(serializers.Serializer):
    """Null means for ever. A field that is left out is not changed."""

    trace_days = IntegerField(required=False, allow_null=True)
    rollup_days = IntegerField(required=False, allow_null=True)


class RetentionSerializer(serializers.Serializer):
    trace_days = IntegerField(allow_null=True)
    rollup_days = IntegerField(allow_null=True)
    traces_expired_before = InstantField(allow_null=True, help_text="Earlier spans are refused.")
    rollups_expired_before = InstantField(allow_null=True)
    deleting = BooleanField(help_text="Whether something that has expired is still stored.")
    error = NullIfEmptyField()


class RetentionPreviewSerializer(serializers.Serializer):
    traces_before = InstantField(source="traces_before_us", allow_null=True)
    spans = IntegerField()
    suspects = IntegerField()
    feedback = IntegerField()
    verdicts = IntegerField(help_text="Verdicts that are kept, but lose their request's text.")
    rollups_before = InstantField(source="rollups_before_us", allow_null=True)
    rolled_up_calls = IntegerField(help_text="Calls that the deleted rollups count.")


class ErasureRequestSerializer(serializers.Serializer):
    user_id = CharField(
        trim_whitespace=False, help_text="If no data has exactly this id, surrounding spaces are trimmed."
    )
    reference = OptionalTextField(help_text="Such as a ticket's number. It is kept for ever.")


class ErasureQuery(Paging):
    user_id = CharField(required=False, trim_whitespace=False)


class ErasureSerializer(serializers.Serializer):
    id = IntegerField()
    user_id = NullIfEmptyField(help_text="Null once the erasure reaches the state `scrubbing`.")
    reference = NullIfEmptyField()
    state = CharField(help_text=f"In order: {', '.join(Erasure.State.values)}.")
    found = BooleanField(allow_null=True, help_text="Whether the user had any data. Null until known.")
    summary = CharField(help_text="The state in words, or that nothing was found.")
    waiting_for = NullIfEmptyField(help_text=", ".join(Erasure.Wait.values))
    error = NullIfEmptyField()
    traces = IntegerField(allow_null=True, help_text="The user's traces. Null until they are counted.")
    cases = IntegerField(help_text="Eval cases that were made from the user's traces.")
    copies = IntegerField(help_text="Suspects, verdicts and feedback copied from the user's traces.")
    redacted = IntegerField(help_text="Records that are kept with the user removed, such as shared cases.")
    still_quoted = StringListField(help_text="The registered versions whose descriptions quote the user.")
    still_listed = StringListField(help_text="Whitelists and groups that held the id at the request's time.")
    requested_by = CharField()
    requested_at = DateTimeField()
    finished_at = DateTimeField(allow_null=True)


def requested_days(project: Project, changes: dict[str, Any]) -> dict[str, Any]:
    """The project's retention periods, with the validated `changes` applied."""
    return audit.snapshot(policies.get(project), policies.DAYS_FIELDS) | changes


def _policy_fields(policy: Retention) -> dict[str, Any]:
    return audit.snapshot(policy, (*policies.DAYS_FIELDS, "deleting", "error")) | {
        "traces_expired_before": policy.closed_hour * HOUR or None,  # the first hour that is kept, or 0
        "rollups_expired_before": policy.rollups_closed_hour * HOUR or None,
    }


class ProjectRetention(FeatureView):
    @endpoint(RetentionSerializer)
    def get(self) -> object:
        """How long traces and rollups are kept."""
        return _policy_fields(policies.get(self.project))

    @endpoint(RetentionSerializer, body=RetentionDaysSerializer)
    def patch(self) -> object:
        """Change retention. Older data is deleted for good. `/status` counts the deletion as `pending`."""
        days = requested_days(self.project, self.body)
        return _policy_fields(policies.update(project=self.project, by=self.actor.user, **days))


class RetentionPreview(AdminView):
    @endpoint(RetentionPreviewSerializer, query=RetentionDaysSerializer)
    def get(self) -> object:
        """What a change would delete at once."""
        return policies.preview(self.project, **requested_days(self.project, self.query))


class Erasures(AdminView):
    @list_endpoint(ErasureSerializer, query=ErasureQuery, operation_id="erasures_list")
    def get(self) -> Rows:
        """The erasures, newest first. `user_id` is matched by a keyed hash, since the id is not kept."""
        user_id = self.query.get("user_id")
        return erasures.for_user(self.project, user_id) if user_id else erasures.for_project(self.project)

    @endpoint({202: ErasureSerializer}, body=ErasureRequestSerializer)
    def post(self) -> object:
        """Erase an end user's traces and every copy of them. `/status` counts the job as `pending`."""
        return erasures.request(project=self.project, by=self.actor.user, **self.body)


class ErasureDetail(AdminView):
    @endpoint(ErasureSerializer)
    def get(self, erasure_id: int) -> object:
        """The progress of an erasure. `done` means that the data is off the disk."""
        return erasures.get(self.project, erasure_id)
