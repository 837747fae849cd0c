"""The API for the weekly review: its queue, leases on items, and verdicts."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.cases.api import JSONTextField
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import (
    InstantField,
    NullIfEmptyField,
    OptionalTextField,
    StoredJSONField,
    StringListField,
)
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.core import ids
from skillops.core.errors import InvalidRequest
from skillops.quality.evals.models import Case
from skillops.quality.review import queue, verdicts
from skillops.quality.review.models import Verdict
from skillops.quality.review.verdicts import VerdictInput
from skillops.quality.suspects.weeks import Week

TAGS = ["review"]


class ReviewView(ProjectView):
    write_right = Right.EDIT

    def week(self, query: dict[str, Any]) -> Week:
        return Week.named(query["week"], self.project.zone)


class WeekQuery(serializers.Serializer):
    week = OptionalTextField(
        help_text="Any date in the week, or an ISO week such as `2026-W52`. Default: this week."
    )


@extend_schema_field(OpenApiTypes.STR)
class StringChoiceField(serializers.ChoiceField):
    """A choice that OpenAPI shows as a string. As an enum, it would clash with others of the same name."""


class JudgedCallSerializer(serializers.Serializer):
    trace_id = serializers.CharField(max_length=1000, trim_whitespace=False)
    span_id = serializers.CharField(max_length=1000, trim_whitespace=False)


class GivenVerdictSerializer(serializers.Serializer):
    trace_id = serializers.CharField(required=False, max_length=1000, trim_whitespace=False)
    span_id = serializers.CharField(required=False, max_length=1000, trim_whitespace=False)
    calls = serializers.ListField(
        child=JudgedCallSerializer(),
        required=False,
        max_length=verdicts.MAX_CALLS,
        help_text="To judge a group of calls together.",
    )
    case_id = serializers.IntegerField(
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
    sample = serializers.BooleanField(
        default=False, help_text="Whether the call was judged as part of the random sample."
    )
    make_case = serializers.BooleanField(default=False, help_text="Make a case of the first call.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        subject = attrs.keys() & {"trace_id", "span_id", "calls", "case_id"}
        if subject not in ({"trace_id", "span_id"}, {"calls"}, {"case_id"}):
            raise InvalidRequest(_("Say what is judged in one way: trace_id and span_id, calls, or case_id."))
        return attrs


class VerdictFields(serializers.Serializer):
    batch = serializers.CharField(help_text="The verdict's id, shared by all the calls that it covers.")
    kind = serializers.CharField()
    skill = NullIfEmptyField(help_text="The skill that the router chose.")
    expected_skill = NullIfEmptyField()
    cause = NullIfEmptyField()
    note = serializers.CharField()
    by = serializers.CharField()
    at = serializers.DateTimeField()


@extend_schema_serializer(component_name="Said")
class ItemVerdictSerializer(VerdictFields):
    """A verdict on a queue item."""


class VerdictSerializer(VerdictFields, JudgedCallSerializer):
    start_time = InstantField(source="start_us")
    request = serializers.CharField()
    params = StoredJSONField()
    expected_params = StoredJSONField()
    sampled = serializers.BooleanField()


class VerdictBatchSerializer(VerdictFields):
    calls = serializers.IntegerField(help_text="How many calls it covers. 0 for a verdict on a case.")
    case_id = serializers.IntegerField(allow_null=True)


class VerdictSearch(Paging):
    week = OptionalTextField(help_text="The week of the calls. Default: every week.")
    trace_id = OptionalTextField(trim_whitespace=False)


def _batch_response(batch: verdicts.VerdictBatch, status: int = 200) -> Response:
    case = batch.case
    return Response(
        {**VerdictFields(batch.first).data, "calls": batch.calls, "case_id": case and case.pk}, status
    )


class Verdicts(ReviewView):
    @extend_schema(
        tags=TAGS,
        operation_id="verdicts_list",
        parameters=[VerdictSearch],
        responses=page_schema(VerdictSerializer),
    )
    def get(self, request: Request) -> Response:
        """The verdicts that have not been undone, one for each call, oldest first."""
        query = validated(VerdictSearch, request.query_params)
        rows = verdicts.active(self.project, self.week(query) if query["week"] else None)
        if query["trace_id"]:
            rows = rows.filter(trace_id=ids.canonical(query["trace_id"]))
        return page(request, rows.select_related("by"), VerdictSerializer)

    @extend_schema(tags=TAGS, request=GivenVerdictSerializer, responses={201: VerdictBatchSerializer})
    def post(self, request: Request) -> Response:
        """Judge a call, a group of calls or a failing case. If someone already has, the answer is 409."""
        body = validated(GivenVerdictSerializer, request.data)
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
        return _batch_response(batch, 201)


class VerdictDetail(ReviewView):
    @extend_schema(tags=TAGS, responses=VerdictBatchSerializer)
    def get(self, request: Request, batch: str) -> Response:
        """One verdict, unless it has been undone."""
        return _batch_response(verdicts.get_batch(self.project, batch))

    @extend_schema(tags=TAGS, responses={204: None})
    def delete(self, request: Request, batch: str) -> Response:
        """Undo a verdict for all its calls, and whatever it did to a case."""
        verdicts.undo(actor=self.actor, batch=batch)
        return Response(status=204)


class VerdictCase(ReviewView):
    @extend_schema(tags=TAGS, request=None, responses=VerdictBatchSerializer)
    def post(self, request: Request, batch: str) -> Response:
        """Make a case of the verdict's first call. A repeat changes nothing."""
        case = verdicts.make_case(actor=self.actor, batch=batch)
        return Response({**_batch_response(verdicts.get_batch(self.project, batch)).data, "case_id": case.pk})


class QueueQuery(WeekQuery):
    groups = serializers.IntegerField(
        min_value=1,
        max_value=queue.MAX_GROUPS,
        default=queue.DEFAULT_GROUPS,
        help_text="How many groups of suspects to include.",
    )


@extend_schema_serializer(component_name="LeaseWish")
class LeaseBodySerializer(QueueQuery):
    start = OptionalTextField(help_text="The key of the first item to try.")


class QueuedCallSerializer(JudgedCallSerializer):
    start_time = InstantField(source="start_us")
    request = serializers.CharField()


class QueueItemSerializer(serializers.Serializer):
    key = serializers.CharField()
    source = serializers.CharField(help_text="`suspect`, `sample` or `case`.")  # type: ignore[assignment]
    request = serializers.CharField(source="subject.request")
    skill = NullIfEmptyField(help_text="The skill that the router chose.")
    calls = QueuedCallSerializer(
        source="waiting", many=True, help_text="The item's calls that have no verdict yet."
    )
    case_id = serializers.SerializerMethodField()
    done = serializers.BooleanField()
    verdicts = ItemVerdictSerializer(source="judged", many=True)
    held_by = NullIfEmptyField(help_text="Another reviewer who has it open.")

    def get_case_id(self, item: queue.ReviewItem) -> int | None:
        return item.subject.pk if isinstance(item.subject, Case) else None


class ReviewQueueSerializer(serializers.Serializer):
    week = serializers.CharField()
    scanned_at = serializers.DateTimeField(source="scan.finished_at", allow_null=True)
    done = serializers.IntegerField()
    more = serializers.IntegerField(help_text="How many groups were left out.")
    results = QueueItemSerializer(source="items", many=True)


@extend_schema_serializer(component_name="SkillAsSeen")
class SkillDescriptionSerializer(serializers.Serializer):
    """A skill as the router saw it at the time of the call."""

    skill = serializers.CharField()
    version = NullIfEmptyField()
    description = NullIfEmptyField()
    risk = NullIfEmptyField()


@extend_schema_serializer(component_name="QueueReading")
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


class ReviewLeaseSerializer(serializers.Serializer):
    item = QueueItemSerializer(allow_null=True, help_text="Null when nothing is left for you.")


class QueueView(ReviewView):
    def build_queue(self, request: Request) -> queue.ReviewQueue:
        query = validated(QueueQuery, request.query_params)
        return queue.build(self.actor, self.week(query), query["groups"])


class Queue(QueueView):
    @extend_schema(
        tags=TAGS, operation_id="review_queue", parameters=[QueueQuery], responses=ReviewQueueSerializer
    )
    def get(self, request: Request) -> Response:
        """The week's groups of suspects, its random sample and the failing cases, in reading order."""
        return Response(ReviewQueueSerializer(self.build_queue(request)).data)


class QueueItem(QueueView):
    @extend_schema(tags=TAGS, parameters=[QueueQuery], responses=ItemDetailsSerializer)
    def get(self, request: Request, key: str) -> Response:
        """Everything that a reviewer needs to judge one item."""
        item = self.build_queue(request).item(key)
        return Response(ItemDetailsSerializer(queue.item_details(self.project, item)).data)


class Lease(ReviewView):
    @extend_schema(tags=TAGS, request=LeaseBodySerializer, responses=ReviewLeaseSerializer)
    def post(self, request: Request) -> Response:
        """Reserve the next free item for three minutes, and release the one that you had."""
        body = validated(LeaseBodySerializer, request.data)
        item = queue.lease(actor=self.actor, week=self.week(body), groups=body["groups"], start=body["start"])
        return Response(ReviewLeaseSerializer({"item": item}).data)
