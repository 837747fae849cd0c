"""The weekly report."""

from django.http import HttpResponse
from django.utils.translation import ngettext
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.registry.serializers import DiffSerializer
from dashboards.review.api import TAGS, ReviewView, WeekQuery
from skillops.api.fields import NullIfEmptyField
from skillops.api.paging import validated
from skillops.quality.review import rate, report, report_text


class MisrouteEstimateSerializer(serializers.Serializer):
    week = serializers.CharField()
    rate = serializers.FloatField(
        allow_null=True, help_text=f"Null until {rate.MIN_JUDGED} sampled calls are judged."
    )
    at_least = serializers.FloatField(
        help_text="The share that is confirmed wrong. `rate`, `low` and `high` are never below it."
    )
    low = serializers.FloatField(allow_null=True, help_text="Of the 95% Wilson interval.")
    high = serializers.FloatField(allow_null=True)
    calls = serializers.IntegerField(allow_null=True, help_text="That a router chose. Null without a scan.")
    sample = serializers.IntegerField()
    judged = serializers.IntegerField(help_text="Of the sample.")
    wrong = serializers.IntegerField(help_text="Of the judged sample.")
    confirmed = serializers.IntegerField(help_text="All confirmed mis-routes, sampled or not.")


class ConfusionSerializer(serializers.Serializer):
    chosen = NullIfEmptyField(help_text="Null is no skill.")
    expected = NullIfEmptyField()
    calls = serializers.IntegerField()


class OnsetSerializer(serializers.Serializer):
    skill = serializers.CharField()
    version = serializers.CharField(source="change.new")
    previous_version = serializers.CharField(source="change.old", allow_null=True)
    at = serializers.DateTimeField(source="change.at")
    first_misroute_at = serializers.DateTimeField(source="first_at", help_text="After the change.")
    misroutes_before = serializers.IntegerField(source="before")
    misroutes_after = serializers.IntegerField(source="after")
    taken_words = serializers.ListField(source="taken", child=serializers.CharField())
    taken_from = NullIfEmptyField(source="other")
    diff = DiffSerializer(help_text="Of the description only.")


class ConfusedPairSerializer(ConfusionSerializer):
    example = serializers.CharField()
    description_change = OnsetSerializer(source="onset", allow_null=True)


class MisrouteCauseSerializer(serializers.Serializer):
    cause = NullIfEmptyField()
    calls = serializers.IntegerField()


class WeeklyReportSerializer(serializers.Serializer):
    week = serializers.CharField()
    estimate = MisrouteEstimateSerializer()
    trend = MisrouteEstimateSerializer(many=True)
    judged = serializers.IntegerField()
    wrong_params = serializers.IntegerField()
    matrix = ConfusionSerializer(many=True)
    pairs = ConfusedPairSerializer(many=True)
    causes = MisrouteCauseSerializer(many=True)
    cases_corrected = serializers.IntegerField()


class ReportSentSerializer(serializers.Serializer):
    destinations = serializers.IntegerField()
    detail = serializers.CharField()


class Report(ReviewView):
    @extend_schema(tags=TAGS, parameters=[WeekQuery], responses=WeeklyReportSerializer)
    def get(self, request: Request) -> Response:
        """The week's mis-route rate, its worst pairs, and the description changes that came before them."""
        week = self.week(validated(WeekQuery, request.query_params))
        return Response(WeeklyReportSerializer(report.build(self.project, week)).data)


class ReportMarkdown(ReviewView):
    @extend_schema(tags=TAGS, parameters=[WeekQuery], responses={(200, "text/markdown"): str})
    def get(self, request: Request) -> HttpResponse:
        """The weekly report as a Markdown file."""
        week = self.week(validated(WeekQuery, request.query_params))
        return HttpResponse(
            report_text.markdown(self.project, report.build(self.project, week)),
            content_type="text/markdown; charset=utf-8",
            headers={"Content-Disposition": f'attachment; filename="misroutes-{week}.md"'},
        )


class ReportSending(ReviewView):
    @extend_schema(tags=TAGS, request=WeekQuery, responses={202: ReportSentSerializer})
    def post(self, request: Request) -> Response:
        """Send a summary to the destinations that take `reports`. If none does, the answer is 409."""
        taken = report_text.send(actor=self.actor, week=self.week(validated(WeekQuery, request.data)))
        detail = ngettext(
            "The report is on its way to %(n)d destination.",
            "The report is on its way to %(n)d destinations.",
            taken,
        ) % {"n": taken}
        return Response({"destinations": taken, "detail": detail}, 202)
