"""The API for cases: editing, import and export, and making cases of recorded requests."""

from operator import attrgetter, itemgetter
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts.roles import Right
from skillops.api import parsing
from skillops.api.access import ProjectView
from skillops.api.fields import (
    InstantField,
    NullIfEmptyField,
    OptionalTextField,
    StoredJSONField,
    StringListField,
)
from skillops.api.paging import Paging, computed_page, page, page_schema, validated
from skillops.api.rendering import encode
from skillops.core.errors import InvalidRequest
from skillops.quality.evals import case_fields, case_files, case_import, case_suggestions, cases
from skillops.quality.evals.models import Case

TAGS = ["cases"]
OPTIONAL: dict[str, Any] = {"required": False, "allow_blank": True, "allow_null": True}


class CaseSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    request = serializers.CharField()
    history = serializers.JSONField(
        help_text="The turns before the request, as `{role, content}`, oldest first."
    )
    candidates = StringListField(help_text="The skills that the router may choose from. Empty means all.")
    expected_skill = NullIfEmptyField(help_text="Null if no skill should be called.")
    expected_params = StoredJSONField(help_text="If null, the params are not scored.")
    negative_for = NullIfEmptyField(help_text="A skill that must not be chosen for this request.")
    note = serializers.CharField()
    trace_id = NullIfEmptyField()
    user_id = NullIfEmptyField()
    created_by = serializers.CharField()
    created_at = serializers.DateTimeField()


@extend_schema_field(OpenApiTypes.ANY)
class JSONTextField(serializers.Field):
    """Any JSON value, or its text. The validated value is the text."""

    def to_internal_value(self, data: Any) -> str:
        return data if isinstance(data, str) else encode(data).decode()


@extend_schema_field({"type": "array", "items": {}})
class JSONListField(serializers.Field):
    """A list. A form sends it as the JSON text that was typed."""

    def to_internal_value(self, data: Any) -> Any:
        try:
            return parsing.decode(data.strip() or "[]") if isinstance(data, str) else data
        except msgspec.DecodeError as error:
            raise serializers.ValidationError(
                _("This is not the JSON that was expected: %s") % error
            ) from None


class CaseFieldsSerializer(serializers.Serializer):
    request = serializers.CharField()
    expected_skill = serializers.CharField(
        allow_blank=True, allow_null=True, help_text="Null if no skill should be called."
    )
    expected_params = JSONTextField(required=False, allow_null=True, help_text="An object, or its JSON text.")
    negative_for = serializers.CharField(**OPTIONAL)
    history = JSONListField(required=False, allow_null=True)
    candidates = JSONListField(required=False, allow_null=True)
    note = serializers.CharField(**OPTIONAL)
    trace_id = serializers.CharField(**OPTIONAL)
    user_id = serializers.CharField(**OPTIONAL)


@extend_schema_field(OpenApiTypes.OBJECT)
class CaseAsReadField(JSONListField):
    """A case as `GET` returned it, or some of its fields. A form sends it as JSON text."""

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(case := super().to_internal_value(data), dict):
            raise serializers.ValidationError(_("Send the case as you read it, as a JSON object."))
        fields = {name: case[name] for name in case_fields.FIELDS if name in case}
        return validated(CaseFieldsSerializer, fields, partial=True)


class CaseBaseSerializer(serializers.Serializer):
    base = CaseAsReadField(
        required=False,
        help_text="The case as you read it. Later changes by others are kept, and a conflict gets 409.",
    )


class CaseEditSerializer(CaseFieldsSerializer, CaseBaseSerializer):
    pass


class CaseSearch(serializers.Serializer):
    skill = OptionalTextField(help_text="Matches `expected_skill` or `negative_for`.")
    kind = OptionalTextField(help_text="`positive`, `negative` or `none`.")
    q = OptionalTextField(max_length=1000, help_text="Text in the request or note.")


class CaseSetSerializer(serializers.Serializer):
    """How many cases expect a skill (`positive`), and how many rule it out (`negative`)."""

    skill = serializers.CharField()
    registered = serializers.BooleanField()
    positive = serializers.IntegerField()
    negative = serializers.IntegerField()


class CaseFileSerializer(serializers.Serializer):
    file = serializers.FileField(help_text="An .xlsx workbook, or CSV or JSON Lines in UTF-8.")


class CasesImportedSerializer(serializers.Serializer):
    added = serializers.IntegerField()
    changed = serializers.IntegerField()
    unchanged = serializers.IntegerField()
    kept = serializers.ListField(
        child=serializers.IntegerField(),
        help_text="The ids of cases that were edited after the export, and keep those edits.",
    )
    unregistered = StringListField(help_text="Skills in the file that are not registered.")
    detail = serializers.CharField()


class CaseView(ProjectView):
    write_right = Right.EDIT

    def matching_cases(self, request: Request) -> QuerySet[Case]:
        return cases.search(self.project, **validated(CaseSearch, request.query_params))


class Cases(CaseView):
    @extend_schema(
        tags=TAGS,
        operation_id="cases_list",
        parameters=[CaseSearch, Paging],
        responses=page_schema(CaseSerializer),
    )
    def get(self, request: Request) -> Response:
        """Cases, newest first."""
        return page(request, self.matching_cases(request), CaseSerializer)

    @extend_schema(tags=TAGS, request=CaseFieldsSerializer, responses={201: CaseSerializer})
    def post(self, request: Request) -> Response:
        """Add a case. A repeat changes nothing, and the same request with another answer gets 409."""
        case = cases.add(actor=self.actor, **validated(CaseFieldsSerializer, request.data))
        return Response(CaseSerializer(case).data, 201)


class CaseDetail(CaseView):
    @extend_schema(tags=TAGS, responses=CaseSerializer)
    def get(self, request: Request, case_id: int) -> Response:
        """One case."""
        return Response(CaseSerializer(cases.get(self.project, case_id)).data)

    @extend_schema(tags=TAGS, request=CaseEditSerializer, responses=CaseSerializer)
    def patch(self, request: Request, case_id: int) -> Response:
        """Change the fields that are given. With `base`, only those that differ from it."""
        fields = validated(CaseEditSerializer, request.data, partial=True)
        return Response(CaseSerializer(cases.update(actor=self.actor, case_id=case_id, **fields)).data)

    @extend_schema(tags=TAGS, request=CaseBaseSerializer, responses={204: None})
    def delete(self, request: Request, case_id: int) -> Response:
        """Delete a case. With `base` in the body, the answer is 409 if the case has changed since."""
        base = validated(CaseBaseSerializer, request.data).get("base")
        cases.remove(actor=self.actor, case_id=case_id, base=base)
        return Response(status=204)


class CaseCounts(CaseView):
    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(CaseSetSerializer))
    def get(self, request: Request) -> Response:
        """How many cases each skill has."""
        return computed_page(
            request, cases.counts_by_skill(self.project), CaseSetSerializer, attrgetter("skill")
        )


def _download(content: bytes, content_type: str, name: str) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return HttpResponse(content, content_type=content_type, headers=headers)


class CasesAsCSV(CaseView):
    @extend_schema(tags=TAGS, parameters=[CaseSearch], responses={(200, "text/csv"): str})
    def get(self, request: Request) -> HttpResponse:
        """The cases as a CSV file, oldest first."""
        content = case_files.as_csv(self.matching_cases(request).reverse())
        return _download(content, "text/csv; charset=utf-8", "cases.csv")


class CasesAsJSONLines(CaseView):
    @extend_schema(tags=TAGS, parameters=[CaseSearch], responses={(200, "application/x-ndjson"): str})
    def get(self, request: Request) -> HttpResponse:
        """The cases as JSON Lines, oldest first."""
        content = case_files.as_json_lines(self.matching_cases(request).reverse())
        return _download(content, "application/x-ndjson", "cases.jsonl")


class Import(CaseView):
    @extend_schema(
        tags=TAGS, request={"multipart/form-data": CaseFileSerializer}, responses=CasesImportedSerializer
    )
    def post(self, request: Request) -> Response:
        """Add a file's cases and update those that exist. A file with an error changes nothing."""
        if not (file := request.FILES.get("file")):
            raise InvalidRequest(_("Send the cases as the form field “file”."), field="file")
        notes: list[str] = []
        result = case_import.import_rows(
            actor=self.actor, rows=case_files.read(file, notes), source=str(file)
        )
        if result.kept:
            notes.append(
                _("Cases that were edited after this file was exported, and keep those edits: %d.")
                % len(result.kept)
            )
        if result.unregistered:
            notes.append(_("Skills that are not registered: %s.") % ", ".join(result.unregistered[:10]))
        counts = _("Cases added: %(added)d, changed: %(changed)d, unchanged: %(unchanged)d.") % vars(result)
        return Response(CasesImportedSerializer(vars(result) | {"detail": " ".join([counts, *notes])}).data)


class OfferedCallSerializer(serializers.Serializer):
    trace_id = serializers.CharField(max_length=1000, trim_whitespace=False)
    span_id = serializers.CharField(max_length=1000, trim_whitespace=False)


class OfferSerializer(OfferedCallSerializer):
    """A recorded request that could become a case."""

    start_time = InstantField(source="start_us")
    request = serializers.CharField()
    history = serializers.JSONField()
    skill = NullIfEmptyField(help_text="The skill that the router chose.")


class SimilarOfferSerializer(OfferSerializer):
    similarity = serializers.FloatField()


class CaseLabelSerializer(OfferedCallSerializer):
    expected_skill = serializers.CharField(
        allow_blank=True, allow_null=True, max_length=200, help_text="Null if no skill should be called."
    )


@extend_schema_serializer(component_name="OffersTaken")
class SimilarCallsSerializer(serializers.Serializer):
    calls = serializers.ListField(child=OfferedCallSerializer(), max_length=case_suggestions.SAMPLE_SIZE)


class CasesAddedSerializer(serializers.Serializer):
    results = CaseSerializer(many=True)
    detail = serializers.CharField()


class Sample(CaseView):
    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(OfferSerializer))
    def get(self, request: Request) -> Response:
        """A sample of 100 recorded requests, leaving out those that are already cases."""
        return computed_page(
            request, case_suggestions.sample(self.project), OfferSerializer, itemgetter("trace_id", "span_id")
        )

    @extend_schema(tags=TAGS, request=CaseLabelSerializer, responses={201: CaseSerializer})
    def post(self, request: Request) -> Response:
        """Make a case of any recorded request."""
        body = validated(CaseLabelSerializer, request.data)
        case = case_suggestions.label(
            actor=self.actor, **body | {"expected_skill": body["expected_skill"] or ""}
        )
        return Response(CaseSerializer(case).data, 201)


class Similar(CaseView):
    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(SimilarOfferSerializer))
    def get(self, request: Request, case_id: int) -> Response:
        """Recorded requests that resemble this case's, the most similar first."""
        similar = case_suggestions.similar(cases.get(self.project, case_id))
        return computed_page(request, similar, SimilarOfferSerializer, itemgetter("trace_id", "span_id"))

    @extend_schema(tags=TAGS, request=SimilarCallsSerializer, responses={201: CasesAddedSerializer})
    def post(self, request: Request, case_id: int) -> Response:
        """Make cases of these calls, with this case's answer."""
        chosen = validated(SimilarCallsSerializer, request.data)["calls"]
        added = case_suggestions.add_similar(actor=self.actor, case_id=case_id, chosen=chosen)
        detail = _("Cases added: %d.") % len(added)
        return Response(CasesAddedSerializer({"results": added, "detail": detail}).data, 201)
