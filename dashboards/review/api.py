"""A week's review queue."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField, StoredJSONField
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.api.rendering import encode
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

    def week(self, asked: dict[str, Any]) -> Week:
        return Week.named(asked["week"], self.project.zone)


class WeekQuery(serializers.Serializer):
    week = serializers.CharField(
        default="", allow_blank=True, help_text="Any of its days, or such as `2026-W52`. Default: this week."
    )


@extend_schema_field(OpenApiTypes.STR)
class OneOf(serializers.ChoiceField):
    """Described as text, since the OpenAPI description has other enums by the same field names."""


@extend_schema_field(OpenApiTypes.ANY)
class ParamsText(serializers.Field):
    def to_internal_value(self, data: Any) -> str:
        return data if isinstance(data, str) else encode(data).decode()


class JudgedCallSerializer(serializers.Serializer):
    trace_id = serializers.CharField(max_length=1000, trim_whitespace=False)
    span_id = serializers.CharField(max_length=1000, trim_whitespace=False)


class GivenVerdictSerializer(serializers.Serializer):
    trace_id = serializers.CharField(required=False, max_length=1000, trim_whitespace=False)
    span_id = serializers.CharField(required=False, max_length=1000, trim_whitespace=False)
    calls = serializers.ListField(
        child=JudgedCallSerializer(), required=False, max_length=verdicts.MAX_CALLS, help_text="For a group."
    )
    case_id = serializers.IntegerField(
        required=False, min_value=1, max_value=2**63 - 1, help_text="For a failing case."
    )
    kind = OneOf(Verdict.Kind.values, help_text="`correct`, `wrong_skill`, `no_skill` or `wrong_params`.")
    expected_skill = serializers.CharField(
        default="", allow_blank=True, allow_null=True, max_length=1000, help_text="For `wrong_skill`."
    )
    expected_params = ParamsText(default="", allow_null=True, help_text="An object, or its JSON text.")
    cause = OneOf(
        Verdict.Cause.values,
        default="",
        allow_blank=True,
        allow_null=True,
        help_text="`description`, `routing` or `label`.",
    )
    note = serializers.CharField(default="", allow_blank=True, allow_null=True, max_length=2000)
    sample = serializers.BooleanField(
        default=False, help_text="The call was read as part of the random sample."
    )
    make_case = serializers.BooleanField(default=False, help_text="Make a case of the first call.")


class SaidSerializer(serializers.Serializer):
    batch = serializers.CharField(help_text="Names the verdict, with all the calls that it covers.")
    kind = serializers.CharField()
    skill = NullIfEmptyField(help_text="What was chosen.")
    expected_skill = NullIfEmptyField()
    cause = NullIfEmptyField()
    note = serializers.CharField()
    by = serializers.CharField()
    at = serializers.DateTimeField()


class VerdictSerializer(SaidSerializer, JudgedCallSerializer):
    start_time = InstantField(source="start_us")
    request = serializers.CharField()
    params = StoredJSONField()
    expected_params = StoredJSONField()
    sampled = serializers.BooleanField()


class VerdictBatchSerializer(SaidSerializer):
    calls = serializers.IntegerField(help_text="How many it covers. 0 for a verdict on a case.")
    case_id = serializers.IntegerField(allow_null=True)


class VerdictSearch(Paging):
    week = serializers.CharField(default="", allow_blank=True, help_text="Of the calls. Default: every week.")
    trace_id = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)


def _shown(batch: verdicts.VerdictBatch, status: int = 200) -> Response:
    case = batch.case
    return Response(
        {**SaidSerializer(batch.first).data, "calls": batch.calls, "case_id": case and case.pk}, status
    )


class Verdicts(ReviewView):
    @extend_schema(
        tags=TAGS,
        operation_id="verdicts_list",
        parameters=[VerdictSearch],
        responses=page_schema(VerdictSerializer),
    )
    def get(self, request: Request) -> Response:
        """The standing verdicts, one for each call, oldest first."""
        asked = validated(VerdictSearch, request.query_params)
        found = verdicts.active(self.project, self.week(asked) if asked["week"] else None)
        if asked["trace_id"]:
            found = found.filter(trace_id=ids.canonical(asked["trace_id"]))
        return page(request, found.select_related("by"), VerdictSerializer)

    @extend_schema(tags=TAGS, request=GivenVerdictSerializer, responses={201: VerdictBatchSerializer})
    def post(self, request: Request) -> Response:
        """Judge any call, a group of calls or a failing case. If someone was first, the answer is 409."""
        body = validated(GivenVerdictSerializer, request.data)
        answer = VerdictInput(**{name: body[name] or "" for name in VerdictInput.__dataclass_fields__})
        named = body.keys() & {"trace_id", "span_id", "calls", "case_id"}
        if named == {"case_id"}:
            return _shown(
                verdicts.give_on_case(actor=self.actor, case_id=body["case_id"], answer=answer), 201
            )
        if named not in ({"calls"}, {"trace_id", "span_id"}):
            raise InvalidRequest(_("Say what is judged in one way: trace_id and span_id, calls, or case_id."))
        given = verdicts.give(
            actor=self.actor,
            calls=[(call["trace_id"], call["span_id"]) for call in body.get("calls", [body])],
            answer=answer,
            sample=body["sample"],
            make_case=body["make_case"],
        )
        return _shown(given, 201)


class VerdictDetail(ReviewView):
    @extend_schema(tags=TAGS, responses=VerdictBatchSerializer)
    def get(self, request: Request, batch: str) -> Response:
        """One standing verdict."""
        return _shown(verdicts.get_batch(self.project, batch))

    @extend_schema(tags=TAGS, responses={204: None})
    def delete(self, request: Request, batch: str) -> Response:
        """Undo a verdict for all its calls, and whatever it did to a case."""
        verdicts.undo(actor=self.actor, batch=batch)
        return Response(status=204)


class VerdictCase(ReviewView):
    @extend_schema(tags=TAGS, request=None, responses=VerdictBatchSerializer)
    def post(self, request: Request, batch: str) -> Response:
        """Make a case of the verdict's first call. Asking again changes nothing."""
        case = verdicts.make_case(actor=self.actor, batch=batch)
        return Response({**_shown(verdicts.get_batch(self.project, batch)).data, "case_id": case.pk})


class QueueQuery(WeekQuery):
    groups = serializers.IntegerField(
        min_value=1,
        max_value=queue.MAX_GROUPS,
        default=queue.DEFAULT_GROUPS,
        help_text="How many groups of suspects.",
    )


class LeaseWishSerializer(QueueQuery):
    start = serializers.CharField(default="", allow_blank=True, help_text="The key of the first item to try.")


class QueuedCallSerializer(JudgedCallSerializer):
    start_time = InstantField(source="start_us")
    request = serializers.CharField()


class QueueItemSerializer(serializers.Serializer):
    key = serializers.CharField()
    source = serializers.CharField(help_text="`suspect`, `sample` or `case`.")  # type: ignore[assignment]
    request = serializers.CharField(source="subject.request")
    skill = NullIfEmptyField(help_text="What was chosen.")
    calls = QueuedCallSerializer(source="waiting", many=True, help_text="Those that have no verdict.")
    case_id = serializers.SerializerMethodField()
    done = serializers.BooleanField()
    verdicts = SaidSerializer(source="judged", many=True)
    held_by = NullIfEmptyField(help_text="Another reviewer who has it open.")

    def get_case_id(self, item: queue.ReviewItem) -> int | None:
        return item.subject.pk if isinstance(item.subject, Case) else None


class ReviewQueueSerializer(serializers.Serializer):
    week = serializers.CharField()
    scanned_at = serializers.DateTimeField(source="scan.finished_at", allow_null=True)
    done = serializers.IntegerField()
    more = serializers.IntegerField(help_text="Groups beyond those asked for.")
    results = QueueItemSerializer(source="items", many=True)


class SkillAsSeenSerializer(serializers.Serializer):
    skill = serializers.CharField()
    version = NullIfEmptyField()
    description = NullIfEmptyField()
    risk = NullIfEmptyField()


class QueueReadingSerializer(serializers.Serializer):
    item = QueueItemSerializer()
    history = serializers.JSONField(source="item.subject.history")
    candidates = serializers.ListField(source="item.subject.candidates", child=serializers.CharField())
    params = StoredJSONField(source="item.subject.params")
    expected_params = StoredJSONField(source="item.subject.expected_params", help_text="Of a case.")
    chosen = SkillAsSeenSerializer(allow_null=True)
    suggested = SkillAsSeenSerializer(
        allow_null=True, help_text="Or what a case expects. Null for the sample."
    )
    reasons = serializers.ListField(child=serializers.CharField())
    reply = NullIfEmptyField(help_text="What the agent said, where it called no skill.")


class ReviewLeaseSerializer(serializers.Serializer):
    item = QueueItemSerializer(allow_null=True, help_text="Null when nothing is left for you.")


class QueueView(ReviewView):
    def queue(self, request: Request) -> queue.ReviewQueue:
        asked = validated(QueueQuery, request.query_params)
        return queue.build(self.actor, self.week(asked), asked["groups"])


class Queue(QueueView):
    @extend_schema(
        tags=TAGS, operation_id="review_queue", parameters=[QueueQuery], responses=ReviewQueueSerializer
    )
    def get(self, request: Request) -> Response:
        """The week's groups of suspects, its random sample and the failing cases, in reading order."""
        return Response(ReviewQueueSerializer(self.queue(request)).data)


class QueueItem(QueueView):
    @extend_schema(tags=TAGS, parameters=[QueueQuery], responses=QueueReadingSerializer)
    def get(self, request: Request, key: str) -> Response:
        """All that a reviewer reads about one item."""
        return Response(
            QueueReadingSerializer(queue.item_details(self.project, self.queue(request).item(key))).data
        )


class Lease(ReviewView):
    @extend_schema(tags=TAGS, request=LeaseWishSerializer, responses=ReviewLeaseSerializer)
    def post(self, request: Request) -> Response:
        """Take the next item that nobody else has, for three minutes, in place of the one you had."""
        body = validated(LeaseWishSerializer, request.data)
        item = queue.lease(actor=self.actor, week=self.week(body), groups=body["groups"], start=body["start"])
        return Response(ReviewLeaseSerializer({"item": item}).data)
