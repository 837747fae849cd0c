"""The API for the weekly report on mis-routes."""

from django.http import HttpResponse
from django.utils.translation import ngettext
from rest_framework import serializers
from rest_framework.fields import CharField, DateTimeField, FloatField, IntegerField

from dashboards.common.api_views import download, endpoint
from dashboards.registry.serializers import DiffSerializer
from dashboards.review.api import ReviewView, WeekQuery
from skillops.api.fields import NullIfEmptyField, StringListField
from skillops.quality.review import rate, report, report_text

OPENAPI_TAG = "review"


class MisrouteEstimateSerializer(serializers.Serializer):
    week = CharField()
    rate = FloatField(allow_null=True, help_text=f"Null until {rate.MIN_JUDGED} sampled calls are judged.")
    at_least = FloatField(
        help_text="The share of calls confirmed as wrong. `rate`, `low` and `high` are never below it."
    )
    low = FloatField(allow_null=True, help_text="The lower bound of the 95% Wilson interval.")
    high = FloatField(allow_null=True, help_text="The upper bound of that interval.")
    calls = IntegerField(allow_null=True, help_text="How many calls a router chose. Null without a scan.")
    sample = IntegerField(help_text="How many calls the random sample holds.")
    judged = IntegerField(help_text="How many sampled calls have a verdict.")
    wrong = IntegerField(help_text="How many of the `judged` calls were mis-routes.")
    confirmed = IntegerField(help_text="All confirmed mis-routes, sampled or not.")


class ConfusionSerializer(serializers.Serializer):
    chosen = NullIfEmptyField(help_text="Null means no skill.")
    expected = NullIfEmptyField()
    calls = IntegerField()


class DescriptionChangeSerializer(serializers.Serializer):
    """A description change after which two skills were confused more often."""

    skill = CharField()
    version = CharField(source="change.new")
    previous_version = CharField(source="change.old", allow_null=True)
    at = DateTimeField(source="change.at")
    first_misroute_at = DateTimeField(source="first_at", help_text="The first mis-route after the change.")
    misroutes_before = IntegerField(source="before")
    misroutes_after = IntegerField(source="after")
    taken_words = StringListField(
        source="taken", help_text="Phrases that the change copied from `taken_from`."
    )
    taken_from = NullIfEmptyField(source="other", help_text="The other skill of the pair.")
    diff = DiffSerializer(help_text="Covers only the description.")


class ConfusedPairSerializer(ConfusionSerializer):
    example = CharField(help_text="One mis-routed request.")
    description_change = DescriptionChangeSerializer(source="onset", allow_null=True)


class MisrouteCauseSerializer(serializers.Serializer):
    cause = NullIfEmptyField()
    calls = IntegerField()


class WeeklyReportSerializer(serializers.Serializer):
    week = CharField()
    estimate = MisrouteEstimateSerializer()
    trend = MisrouteEstimateSerializer(many=True)
    judged = IntegerField(help_text="How many calls have a verdict, sampled or not.")
    wrong_params = IntegerField(help_text="How many had the right skill but wrong params.")
    matrix = ConfusionSerializer(many=True, help_text="The confusion matrix's cells.")
    pairs = ConfusedPairSerializer(many=True, help_text="The most confused skills.")
    causes = MisrouteCauseSerializer(many=True)
    cases_corrected = IntegerField()


class ReportSentSerializer(serializers.Serializer):
    destinations = IntegerField()
    detail = CharField()


class Report(ReviewView):
    @endpoint(WeeklyReportSerializer, query=WeekQuery)
    def get(self) -> object:
        """The week's mis-route rate, its most confused skills, and any preceding description changes."""
        return report.build(self.project, self.week(self.query))


class ReportMarkdown(ReviewView):
    @endpoint({(200, "text/markdown"): str}, query=WeekQuery)
    def get(self) -> HttpResponse:
        """The weekly report as a Markdown file."""
        week = self.week(self.query)
        text = report_text.markdown(self.project, report.build(self.project, week))
        return download(text, "text/markdown; charset=utf-8", f"misroutes-{week}.md")


class SendReport(ReviewView):
    @endpoint({202: ReportSentSerializer}, body=WeekQuery)
    def post(self) -> object:
        """Send a summary to the destinations subscribed to `reports`. 409 if there are none."""
        week = self.week(self.body)
        count = report_text.send(actor=self.actor, week=week)
        detail = ngettext(
            "The report is on its way to %(n)d destination.",
            "The report is on its way to %(n)d destinations.",
            count,
        ) % {"n": count}
        return {"destinations": count, "detail": detail}
