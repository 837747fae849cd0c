"""The API for the weekly review: its queue, leases on items, and verdicts.

A lease reserves an item for one reviewer. A batch is the verdicts that one action gave to a group of calls.
"""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, IntegerField
from rest_framework.response import Response

from dashboards.cases.api import JSONTextField
from dashboards.common.api_views import EditorView, Rows, endpoint, list_endpoint
from dashboards.registry.serializers import DiffSerializer
from dashboards.suspects.api import SuspectFilters, suspect_filters
from skillops.api.fields import (
    InstantField,
    NullIfEmptyField,
    OptionalTextField,
    StoredJSONField,
    StringListField,
)
from skillops.api.paging import Paging
from skillops.core import ids
from skillops.core.errors import InvalidRequest
from skillops.quality.evals.models import Case
from skillops.quality.review import queue, verdicts
from skillops.quality.review.models import Verdict
from skillops.quality.review.verdicts import VerdictInput
from skillops.quality.suspects.weeks import Week


class ReviewView(EditorView):
    def week(self, query: dict[str, Any]) -> Week:
        return Week.named(query["week"], self.project.zone)

    def requested_queue(self) -> queue.ReviewQueue:
        query = self.query
        return queue.build(self.actor, self.week(query), query["groups"], suspect_filters(query))


class WeekQuery(serializers.Serializer):
    week = OptionalTextField(
        help_text="Any date in the week, or an ISO week such as `2026-W52`. Default: this week."
    )


@extend_schema_field(OpenApiTypes.STR)
class StringChoiceField(serializers.ChoiceField):
    """A choice that OpenAPI shows as a string. As an enum, its name would clash with other enums'."""


class CallIdSerializer(serializers.Serializer):
    trace_id = CharField(max_length=1000, trim_whitespace=False)
    span_id = CharField(max_length=1000, trim_whitespace=False)


class NewVerdictSerializer(serializers.Serializer):
    trace_id = CharField(required=False, max_length=1000, trim_whitespace=False)
    span_id = CharField(required=False, max_length=1000, trim_whitespace=False)
    calls = serializers.ListField(
        child=CallIdSerializer(),
        required=False,
        max_length=verdicts.MAX_CALLS,
        help_text="To judge a group of calls together.",
    )
    case_id = IntegerField(
        required=False, min_value=1, max_value=2**63 - 1, help_text="To judge a failing case."
    )
    kind = StringChoiceField(
        Verdict.Kind.values, help_text="`correct`, `wrong_skill`, `no_skill` or `wrong_params`."
    )
    expected_skill = OptionalTextField(allow_null=True, max_length=1000, help_text="For `wrong_skill`.")
    expected_params = JSONTextField(default="", allow_null=True, help_text="An object, or its JSON text.")
    cause = StringChoiceField(
        Verdict.Cause.values,
        default="",
        allow_blank=True,
        allow_null=True,
        help_text="`description`, `routing` or `label`.",
    )
    note = OptionalTextField(allow_null=True, max_length=2000)
    sample = BooleanField(default=False, help_text="Whether the call was judged in the random sample.")
    make_case = BooleanField(default=False, help_text="Make a case of the first call.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        subject_fields = attrs.keys() & {"trace_id", "span_id", "calls", "case_id"}
        if subject_fields not in ({"trace_id", "span_id"}, {"calls"}, {"case_id"}):
            raise InvalidRequest(_("Say what is judged in one way: trace_id and span_id, calls, or case_id."))
        return attrs


class VerdictSummarySerializer(serializers.Serializer):
    batch = CharField(help_text="The verdict's id, shared by all the calls that it covers.")
    kind = CharField()
    skill = NullIfEmptyField(help_text="The skill that the router chose.")
    expected_skill = NullIfEmptyField()
    cause = NullIfEmptyField()
    note = CharField()
    by = CharField(help_text="The reviewer.")
    at = DateTimeField()


class VerdictSerializer(VerdictSummarySerializer, CallIdSerializer):
    start_time = InstantField(source="start_us")
    request = CharField()
    params = StoredJSONField()
    expected_params = StoredJSONField()
    sampled = BooleanField(help_text="Whether the call is in the random sample.")


class VerdictBatchSerializer(VerdictSummarySerializer):
    calls = IntegerField(help_text="How many calls it covers. 0 for a verdict on a case.")
    case_id = IntegerField(allow_null=True)


class VerdictQuery(Paging):
    week = OptionalTextField(help_text="The week of the calls. Default: every week.")
    trace_id = OptionalTextField(trim_whitespace=False)


def _batch_fields(batch: verdicts.VerdictBatch) -> dict[str, Any]:
    case = batch.case
    return {**VerdictSummarySerializer(batch.first).data, "calls": batch.calls, "case_id": case and case.pk}


class Verdicts(ReviewView):
    @list_endpoint(VerdictSerializer, query=VerdictQuery, operation_id="verdicts_list")
    def get(self) -> Rows:
        """The verdicts that have not been undone, one for each call, oldest first."""
        rows = verdicts.active(self.project, self.week(self.query) if self.query["week"] else None)
        if self.query["trace_id"]:
            rows = rows.filter(trace_id=ids.canonical(self.query["trace_id"]))
        return rows.select_related("by")

    @endpoint({201: VerdictBatchSerializer}, body=NewVerdictSerializer)
    def post(self) -> object:
        """Judge a call, a group of calls or a failing case. If it is judged already, the answer is 409."""
        body = self.body
        answer = VerdictInput(**{name: body[name] or "" for name in VerdictInput.__dataclass_fields__})
        if "case_id" in body:
            batch = verdicts.give_on_case(actor=self.actor, case_id=body["case_id"], answer=answer)
        else:
            calls = [(call["trace_id"], call["span_id"]) for call in body.get("calls", [body])]
            batch = verdicts.give(
                actor=self.actor,
                calls=calls,
                answer=answer,
                sample=body["sample"],
                make_case=body["make_case"],
            )
        return Response(_batch_fields(batch), 201)


class VerdictDetail(ReviewView):
    @endpoint(VerdictBatchSerializer)
    def get(self, batch: str) -> object:
        """One verdict, unless it has been undone."""
        return Response(_batch_fields(verdicts.get_batch(self.project, batch)))

    @endpoint({204: None})
    def delete(self, batch: str) -> None:
        """Undo a verdict for all its calls, and whatever it did to a case."""
        verdicts.undo(actor=self.actor, batch=batch)


class VerdictCase(ReviewView):
    @endpoint(VerdictBatchSerializer)
    def post(self, batch: str) -> object:
        """Make a case of the verdict's first call. A repeat changes nothing."""
        case = verdicts.make_case(actor=self.actor, batch=batch)
        return Response(_batch_fields(verdicts.get_batch(self.project, batch)) | {"case_id": case.pk})


class QueueQuery(WeekQuery, SuspectFilters):
    groups = IntegerField(
        min_value=1,
        max_value=queue.MAX_GROUPS,
        default=queue.DEFAULT_GROUPS,
        help_text="How many groups of suspects to include.",
    )


class LeaseRequestSerializer(QueueQuery):
    start = OptionalTextField(help_text="The key of the first item to try.")


class QueuedCallSerializer(CallIdSerializer):
    start_time = InstantField(source="start_us")
    request = CharField()


class QueueItemSerializer(serializers.Serializer):
    key = CharField()
    source = CharField(help_text="`moved` (by a rollout), `suspect`, `sample` or `case`.")  # type: ignore[assignment]
    request = CharField(source="subject.request")
    skill = NullIfEmptyField(help_text="The skill that the router chose.")
    calls = QueuedCallSerializer(
        source="waiting", many=True, help_text="The item's calls that have no verdict yet."
    )
    case_id = serializers.SerializerMethodField()
    done = BooleanField(help_text="Whether everything in the item has a verdict.")
    verdicts = VerdictSummarySerializer(source="judged", many=True)
    held_by = NullIfEmptyField(help_text="Another reviewer who has the item open.")

    def get_case_id(self, item: queue.ReviewItem) -> int | None:
        return item.subject.pk if isinstance(item.subject, Case) else None


class ReviewQueueSerializer(serializers.Serializer):
    week = CharField()
    scanned_at = DateTimeField(source="scan.finished_at", allow_null=True)
    done = IntegerField(help_text="How many items are fully judged.")
    more = IntegerField(help_text="How many groups of suspects were left out.")
    results = QueueItemSerializer(source="items", many=True)


class SkillDescriptionSerializer(serializers.Serializer):
    """A skill as the router saw it at the time of the call."""

    skill = CharField()
    version = NullIfEmptyField()
    description = NullIfEmptyField()
    risk = NullIfEmptyField()


class RecentChangeSerializer(serializers.Serializer):
    skill = CharField()
    at = serializers.DateTimeField()
    diff = DiffSerializer()


class ItemDetailsSerializer(serializers.Serializer):
    item = QueueItemSerializer()
    history = serializers.JSONField(source="item.subject.history")
    candidates = StringListField(source="item.subject.candidates")
    params = StoredJSONField(source="item.subject.params")
    expected_params = StoredJSONField(source="item.subject.expected_params", help_text="Set for a case.")
    chosen = SkillDescriptionSerializer(allow_null=True)
    suggested = SkillDescriptionSerializer(
        allow_null=True,
        help_text="The suggested skill, or the one that a case expects. Null for a sampled call.",
    )
    reasons = StringListField()
    reply = NullIfEmptyField(help_text="The agent's reply, if it called no skill.")
    description_changes = RecentChangeSerializer(
        source="changes", many=True, help_text="Edits of either skill's description shortly before the call."
    )


class ReviewLeaseSerializer(serializers.Serializer):
    item = QueueItemSerializer(allow_null=True, help_text="Null when nothing is left for you.")


class Queue(ReviewView):
    @endpoint(ReviewQueueSerializer, query=QueueQuery, operation_id="review_queue")
    def get(self) -> object:
        """The week's moved requests, groups of suspects, random sample and failing cases, in reading order.

        With `agent` or `server`, it holds only moved requests and suspects.
        """
        return self.requested_queue()


class QueueItem(ReviewView):
    @endpoint(ItemDetailsSerializer, query=QueueQuery)
    def get(self, key: str) -> object:
        """Everything that a reviewer needs to judge one item."""
        item = self.requested_queue().item(key)
        return queue.item_details(self.project, item)


class Lease(ReviewView):
    @endpoint(ReviewLeaseSerializer, body=LeaseRequestSerializer)
    def post(self) -> object:
        """Reserve the next free item for three minutes, and release your previous item."""
        week, groups, start = self.week(self.body), self.body["groups"], self.body["start"]
        filters = suspect_filters(self.body)
        return {"item": queue.lease(actor=self.actor, week=week, groups=groups, filters=filters, start=start)}
