"""The page of the weekly report on mis-routes."""

import math

from django.http import HttpResponse

from dashboards.common import charts
from dashboards.common.pages import PageContext, page
from dashboards.review.views import requested_week, week_picker
from skillops.alerts.models import Topic
from skillops.core.formatting import percent
from skillops.quality.review import rate, report, report_text
from skillops.quality.review.onsets import Onset

MIN_TREND_WEEKS = 4
RED_SHADES = 3  # in the confusion matrix


@page("review")
def weekly_report(ctx: PageContext) -> HttpResponse:
    project = ctx.project
    week_report = report.build(project, requested_week(ctx))
    (rows, columns), counts = week_report.axes, week_report.counts  # chosen skills by expected skills
    most_calls = week_report.pairs[0].calls if week_report.pairs else 1

    def cell(chosen: str, expected: str) -> dict[str, object]:
        calls = counts.get((chosen, expected), 0)
        shade = "right" if chosen == expected else math.ceil(RED_SHADES * calls / most_calls)
        return {"calls": calls, "shade": shade}

    def describe(pair: report.ConfusedPair, onset: Onset) -> tuple[str, Onset, str]:
        heading = report_text.describe_pair(pair.chosen, pair.expected)
        return heading, onset, report_text.describe_onset(onset, project.zone)

    return ctx.render(
        "weekly_report/page.html",
        **week_picker(week_report.week),
        report=week_report,
        estimate_sentence=report_text.describe_estimate(week_report.estimate),
        trend_chart=_trend_chart(ctx, week_report.trend),
        columns=columns,
        matrix=[(row, [cell(row, column) for column in columns]) for row in rows],
        description_changes=[[describe(*pair) for pair in pairs] for pairs in week_report.changes],
        causes=[(report_text.cause_label(row.cause), row.calls) for row in week_report.causes],
        registered_names=set(project.skills.values_list("name", flat=True)),
        has_destination=any(Topic.REPORTS in row.topics for row in project.destinations.all()),
    )


def _trend_chart(ctx: PageContext, weeks: list[rate.Estimate]) -> charts.Figure | None:
    indexes_with_rate = [index for index, estimate in enumerate(weeks) if estimate.rate is not None]
    if not indexes_with_rate:
        return None
    weeks = weeks[min(indexes_with_rate[0], len(weeks) - MIN_TREND_WEEKS) :]
    error_above = [(estimate.high or 0) - (estimate.rate or 0) for estimate in weeks]
    error_below = [(estimate.rate or 0) - (estimate.low or 0) for estimate in weeks]
    line = {
        "x": [str(estimate.week) for estimate in weeks],
        "y": [estimate.rate for estimate in weeks],
        "mode": "lines+markers",
        "line": {"color": charts.ACCENT, "width": 2},
        "marker": {"size": 7},
        "error_y": {"array": error_above, "arrayminus": error_below, "color": charts.PALE, "width": 5},
        "hovertext": [
            charts.escape_label(
                f"{percent(estimate.rate)} ({percent(estimate.low)} – {percent(estimate.high)})"
            )
            for estimate in weeks
        ],
        "hovertemplate": "%{hovertext}<extra></extra>",
        "customdata": [ctx.link("report", week=estimate.week) for estimate in weeks],
    }
    xaxis = {"type": "category", "automargin": True, "showgrid": False, "range": [-0.5, len(weeks) - 0.5]}
    return {"data": [line], "layout": charts.layout("rate", xaxis=xaxis)}
