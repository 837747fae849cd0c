"""Verdicts on routing choices."""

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
from skillops.quality.review import verdicts
from skillops.quality.review.models import Verdict
from skillops.quality.review.verdicts import VerdictInput
from skillops.quality.suspects.weeks import Week

TAGS = ["review"]


class ReviewView(ProjectView):
    write_right = Right.EDIT

    def week(self, asked: dict[str, Any]) -> Week:
        return Week.named(asked["week"], self.project.zone)


class OfWeek(serializers.Serializer):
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
