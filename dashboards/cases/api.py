"""The API for cases: editing, import and export, and making cases of recorded requests."""

from operator import attrgetter, itemgetter
from typing import Any

import msgspec
from django.http import HttpResponse
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, FloatField, IntegerField

from dashboards.common.api_views import EditorView, Rows, download, endpoint, list_endpoint
from dashboards.common.serializers import OPTIONAL
from skillops.api import parsing
from skillops.api.fields import (
    InstantField,
    NullIfEmptyField,
    OptionalTextField,
    StoredJSONField,
    StringListField,
)
from skillops.api.paging import validated
from skillops.api.rendering import encode
from skillops.core.errors import InvalidRequest
from skillops.quality.evals import case_fields, case_files, case_import, case_suggestions, cases


class CaseSerializer(serializers.Serializer):
    id = IntegerField()
    request = CharField()
    history = serializers.JSONField(help_text="The earlier turns, as `{role, content}`, oldest first.")
    candidates = StringListField(help_text="The skills that the router may choose from. Empty means all.")
    expected_skill = NullIfEmptyField(help_text="Null if no skill should be called.")
    expected_params = StoredJSONField(help_text="If null, the params are not scored.")
    negative_for = NullIfEmptyField(help_text="A skill that must not be chosen for this request.")
    note = CharField()
    trace_id = NullIfEmptyField()
    user_id = NullIfEmptyField()
    created_by = CharField()
    created_at = DateTimeField()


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
    request = CharField()
    expected_skill = CharField(
        allow_blank=True, allow_null=True, help_text="Null if no skill should be called."
    )
    expected_params = JSONTextField(required=False, allow_null=True, help_text="An object, or its JSON text.")
    negative_for = CharField(**OPTIONAL)
    history = JSONListField(required=False, allow_null=True)
    candidates = JSONListField(required=False, allow_null=True)
    note = CharField(**OPTIONAL)
    trace_id = CharField(**OPTIONAL)
    user_id = CharField(**OPTIONAL)


@extend_schema_field(OpenApiTypes.OBJECT)
class CaseAsReadField(JSONListField):
    """A case as `GET` returned it, or some of its fields. A form sends it as JSON text."""

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(case := super().to_internal_value(data), dict):
            raise serializers.ValidationError(_("Send the case as you read it, as a JSON object."))
        fields = {name: case[name] for name in case_fields.FIELDS if name in case}
        return validated(CaseFieldsSerializer, fields, partial=True)


class CaseAsReadSerializer(serializers.Serializer):
    base = CaseAsReadField(
        required=False,
        help_text="The case as you read it. Later changes by others are kept, and a conflict gets 409.",
    )


class CaseEditSerializer(CaseFieldsSerializer, CaseAsReadSerializer):
    pass


class CaseQuery(serializers.Serializer):
    skill = OptionalTextField(help_text="Matches `expected_skill` or `negative_for`.")
    kind = OptionalTextField(help_text="`positive` (expects a skill), `negative` (rules one out) or `none`.")
    q = OptionalTextField(max_length=1000, help_text="Text in the request or note.")


class CaseCountsSerializer(serializers.Serializer):
    """How many cases expect a skill (`positive`), and how many rule it out (`negative`)."""

    skill = CharField()
    registered = BooleanField()
    positive = IntegerField()
    negative = IntegerField()


class CaseFileSerializer(serializers.Serializer):
    file = serializers.FileField(help_text="An .xlsx workbook, or CSV or JSON Lines in UTF-8.")


class CasesImportedSerializer(serializers.Serializer):
    added = IntegerField()
    changed = IntegerField()
    unchanged = IntegerField()
    kept = serializers.ListField(
        child=IntegerField(),
        help_text="The ids of cases that were edited after the export, and so were not overwritten.",
    )
    unregistered = StringListField(help_text="Skills in the file that are not registered.")
    detail = CharField()


class Cases(EditorView):
    @list_endpoint(CaseSerializer, query=CaseQuery, operation_id="cases_list")
    def get(self) -> Rows:
        """Cases, newest first."""
        return cases.search(self.project, **self.query)

    @endpoint({201: CaseSerializer}, body=CaseFieldsSerializer)
    def post(self) -> object:
        """Add a case. If its request is a case already, nothing changes; a different answer gets 409."""
        return cases.add(actor=self.actor, **self.body)


class CaseDetail(EditorView):
    @endpoint(CaseSerializer)
    def get(self, case_id: int) -> object:
        """One case."""
        return cases.get(self.project, case_id)

    @endpoint(CaseSerializer, body=CaseEditSerializer, partial=True)
    def patch(self, case_id: int) -> object:
        """Change the fields that are given. With `base`, only the fields that differ from `base`."""
        return cases.update(actor=self.actor, case_id=case_id, **self.body)

    @endpoint({204: None}, body=CaseAsReadSerializer)
    def delete(self, case_id: int) -> None:
        """Delete a case. With `base` in the body, the answer is 409 if the case has changed since."""
        cases.remove(actor=self.actor, case_id=case_id, base=self.body.get("base"))


class CaseCounts(EditorView):
    @list_endpoint(CaseCountsSerializer, key=attrgetter("skill"))
    def get(self) -> Rows:
        """How many cases each skill has."""
        return cases.counts_by_skill(self.project)


class CasesAsCSV(EditorView):
    @endpoint({(200, "text/csv"): str}, query=CaseQuery)
    def get(self) -> HttpResponse:
        """The cases as a CSV file, oldest first."""
        content = case_files.as_csv(cases.search(self.project, **self.query).reverse())
        return download(content, "text/csv; charset=utf-8", "cases.csv")


class CasesAsJSONLines(EditorView):
    @endpoint({(200, "application/x-ndjson"): str}, query=CaseQuery)
    def get(self) -> HttpResponse:
        """The cases as JSON Lines, oldest first."""
        content = case_files.as_json_lines(cases.search(self.project, **self.query).reverse())
        return download(content, "application/x-ndjson", "cases.jsonl")


class ImportCases(EditorView):
    @endpoint(CasesImportedSerializer, request={"multipart/form-data": CaseFileSerializer})
    def post(self) -> object:
        """Add a file's cases and update those that exist. A file with an error changes nothing."""
        if not (file := self.request.FILES.get("file")):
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
        summary = _("Cases added: %(added)d, changed: %(changed)d, unchanged: %(unchanged)d.") % vars(result)
        return vars(result) | {"detail": " ".join([summary, *notes])}


class RecordedCallIdSerializer(serializers.Serializer):
    trace_id = CharField(max_length=1000, trim_whitespace=False)
    span_id = CharField(max_length=1000, trim_whitespace=False)


class RecordedRequestSerializer(RecordedCallIdSerializer):
    """A recorded request that could become a case."""

    start_time = InstantField(source="start_us")
    request = CharField()
    history = serializers.JSONField()
    skill = NullIfEmptyField(help_text="The skill that the router chose.")


class SimilarRequestSerializer(RecordedRequestSerializer):
    similarity = FloatField()


class CaseLabelSerializer(RecordedCallIdSerializer):
    expected_skill = CharField(
        allow_blank=True, allow_null=True, max_length=200, help_text="Null if no skill should be called."
    )


class SimilarCallsSerializer(serializers.Serializer):
    calls = serializers.ListField(child=RecordedCallIdSerializer(), max_length=case_suggestions.SAMPLE_SIZE)


class CasesAddedSerializer(serializers.Serializer):
    results = CaseSerializer(many=True)
    detail = CharField()


class SampledRequests(EditorView):
    @list_endpoint(RecordedRequestSerializer, key=itemgetter("trace_id", "span_id"))
    def get(self) -> Rows:
        """A sample of 100 recorded requests, leaving out those that are already cases."""
        return case_suggestions.sample(self.project)

    @endpoint({201: CaseSerializer}, body=CaseLabelSerializer)
    def post(self) -> object:
        """Make a case of any recorded request."""
        expected_skill = self.body["expected_skill"] or ""
        return case_suggestions.label(actor=self.actor, **self.body | {"expected_skill": expected_skill})


class SimilarRequests(EditorView):
    @list_endpoint(SimilarRequestSerializer, key=itemgetter("trace_id", "span_id"))
    def get(self, case_id: int) -> Rows:
        """Recorded requests that resemble this case's, the most similar first."""
        return case_suggestions.similar(cases.get(self.project, case_id))

    @endpoint({201: CasesAddedSerializer}, body=SimilarCallsSerializer)
    def post(self, case_id: int) -> object:
        """Make cases of these calls, with this case's answer."""
        calls = self.body["calls"]
        new_cases = case_suggestions.add_similar(actor=self.actor, case_id=case_id, chosen=calls)
        detail = _("Cases added: %d.") % len(new_cases)
        return {"results": new_cases, "detail": detail}
