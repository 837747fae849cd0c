"""The API for the weekly report on mis-routes."""

from django.http import HttpResponse
from django.utils.translation import ngettext
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.registry.serializers import DiffSerializer
from dashboards.review.api import TAGS, ReviewView, WeekQuery
from skillops.api.fields import NullIfEmptyField, StringListField
from skillops.api.paging import validated
from skillops.quality.review import rate, report, report_text


class MisrouteEstimateSerializer(serializers.Serializer):
    week = serializers.CharField()
    rate = serializers.FloatField(
        allow_null=True, help_text=f"Null until {rate.MIN_JUDGED} sampled calls are judged."
    )
    at_least = serializers.FloatField(
        help_text="The share of calls confirmed as wrong. `rate`, `low` and `high` are never below it."
    )
    low = serializers.FloatField(allow_null=True, help_text="The lower bound of the 95% Wilson interval.")
    high = serializers.FloatField(allow_null=True)
    calls = serializers.IntegerField(
        allow_null=True, help_text="How many calls a router chose. Null without a scan."
    )
    sample = serializers.IntegerField()
    judged = serializers.IntegerField(help_text="How many sampled calls have a verdict.")
    wrong = serializers.IntegerField(help_text="How many of those were mis-routes.")
    confirmed = serializers.IntegerField(help_text="All confirmed mis-routes, sampled or not.")


class ConfusionSerializer(serializers.Serializer):
    chosen = NullIfEmptyField(help_text="Null means no skill.")
    expected = NullIfEmptyField()
    calls = serializers.IntegerField()


class OnsetSerializer(serializers.Serializer):
    """A description change after which two skills were confused more often."""

    skill = serializers.CharField()
    version = serializers.CharField(source="change.new")
    previous_version = serializers.CharField(source="change.old", allow_null=True)
    at = serializers.DateTimeField(source="change.at")
    first_misroute_at = serializers.DateTimeField(
        source="first_at", help_text="The first mis-route after the change."
    )
    misroutes_before = serializers.IntegerField(source="before")
    misroutes_after = serializers.IntegerField(source="after")
    taken_words = StringListField(source="taken")
    taken_from = NullIfEmptyField(source="other")
    diff = DiffSerializer(help_text="Covers only the description.")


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


@extend_schema_serializer(component_name="OfWeek")
class SendReportSerializer(WeekQuery):
    pass


class ReportSentSerializer(serializers.Serializer):
    destinations = serializers.IntegerField()
    detail = serializers.CharField()


class Report(ReviewView):
    @extend_schema(tags=TAGS, parameters=[WeekQuery], responses=WeeklyReportSerializer)
    def get(self, request: Request) -> Response:
        """The week's mis-route rate, its most confused skills, and any preceding description changes."""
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


class SendReport(ReviewView):
    @extend_schema(tags=TAGS, request=SendReportSerializer, responses={202: ReportSentSerializer})
    def post(self, request: Request) -> Response:
        """Send a summary to the destinations subscribed to `reports`. With none, the answer is 409."""
        week = self.week(validated(SendReportSerializer, request.data))
        count = report_text.send(actor=self.actor, week=week)
        detail = ngettext(
            "The report is on its way to %(n)d destination.",
            "The report is on its way to %(n)d destinations.",
            count,
        ) % {"n": count}
        return Response({"destinations": count, "detail": detail}, 202)
