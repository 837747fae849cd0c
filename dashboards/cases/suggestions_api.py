"""Real requests that could become cases."""

from operator import itemgetter

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.cases.api import TAGS, CaseSerializer, CaseView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, computed_page, page_schema, validated
from skillops.quality.evals import case_suggestions, cases


class OfferedCallSerializer(serializers.Serializer):
    trace_id = serializers.CharField(max_length=1000, trim_whitespace=False)
    span_id = serializers.CharField(max_length=1000, trim_whitespace=False)


class OfferSerializer(OfferedCallSerializer):
    start_time = InstantField(source="start_us")
    request = serializers.CharField()
    history = serializers.JSONField()
    skill = NullIfEmptyField(help_text="What was chosen.")


class SimilarOfferSerializer(OfferSerializer):
    similarity = serializers.FloatField()


class CaseLabelSerializer(OfferedCallSerializer):
    expected_skill = serializers.CharField(
        allow_blank=True, allow_null=True, max_length=200, help_text="Null where none should be called."
    )


class OffersTakenSerializer(serializers.Serializer):
    calls = serializers.ListField(child=OfferedCallSerializer(), max_length=case_suggestions.SAMPLE_SIZE)


class CasesAddedSerializer(serializers.Serializer):
    results = CaseSerializer(many=True)
    detail = serializers.CharField()


class Sample(CaseView):
    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(OfferSerializer))
    def get(self, request: Request) -> Response:
        """A sample of 100 real requests, without those that are cases already."""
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
        """Past requests like this case's, the most alike first."""
        similar = case_suggestions.similar(cases.get(self.project, case_id))
        return computed_page(request, similar, SimilarOfferSerializer, itemgetter("trace_id", "span_id"))

    @extend_schema(tags=TAGS, request=OffersTakenSerializer, responses={201: CasesAddedSerializer})
    def post(self, request: Request, case_id: int) -> Response:
        """Make cases of these calls, with this case's answer."""
        chosen = validated(OffersTakenSerializer, request.data)["calls"]
        added = case_suggestions.add_similar(actor=self.actor, case_id=case_id, chosen=chosen)
        detail = _("Cases added: %d.") % len(added)
        return Response(CasesAddedSerializer({"results": added, "detail": detail}).data, 201)
