"""The weekly report."""

from django.http import HttpResponse

from dashboards.common import charts
from dashboards.common.pages import PageContext, page
from dashboards.review.views import chosen_week, week_picker
from skillops.alerts.models import Topic
from skillops.core.formatting import percent
from skillops.quality.review import rate, report, report_text

FEWEST_WEEKS = 4
SHADES = 3


@page("review")
def weekly(ctx: PageContext) -> HttpResponse:
    project = ctx.project
    found = report.build(project, chosen_week(ctx))
    (rows, columns), counts = found.axes, found.counts
    worst = found.pairs[0].calls if found.pairs else 1

    def cell(chosen: str, expected: str) -> dict[str, object]:
        calls = counts.get((chosen, expected), 0)
        return {"calls": calls, "shade": "right" if chosen == expected else -(-SHADES * calls // worst)}

    return ctx.render(
        "weekly_report/page.html",
        **week_picker(found.week),
        report=found,
        estimate=report_text.describe_estimate(found.estimate),
        trend=_trend(ctx, found.trend),
        columns=columns,
        matrix=[(row, [cell(row, column) for column in columns]) for row in rows],
        changes=[
            [
                (
                    report_text.describe_pair(pair.chosen, pair.expected),
                    onset,
                    report_text.describe_onset(onset, project.zone),
                )
                for pair, onset in pairs
            ]
            for pairs in found.changes
        ],
        causes=[(report_text.cause_label(one.cause), one.calls) for one in found.causes],
        registered=set(project.skills.values_list("name", flat=True)),
        sendable=any(Topic.REPORTS in one.topics for one in project.destinations.all()),
    )


def _trend(ctx: PageContext, weeks: list[rate.Estimate]) -> charts.Figure | None:
    known = [index for index, one in enumerate(weeks) if one.rate is not None]
    if not known:
        return None
    weeks = weeks[min(known[0], len(weeks) - FEWEST_WEEKS) :]
    above = [(one.high or 0) - (one.rate or 0) for one in weeks]
    below = [(one.rate or 0) - (one.low or 0) for one in weeks]
    line = {
        "x": [str(one.week) for one in weeks],
        "y": [one.rate for one in weeks],
        "mode": "lines+markers",
        "line": {"color": charts.ACCENT, "width": 2},
        "marker": {"size": 7},
        "error_y": {"array": above, "arrayminus": below, "color": charts.PALE, "width": 5},
        "hovertext": [
            charts.escape_label(f"{percent(one.rate)} ({percent(one.low)} – {percent(one.high)})")
            for one in weeks
        ],
        "hovertemplate": "%{hovertext}<extra></extra>",
        "customdata": [ctx.link("report", week=one.week) for one in weeks],
    }
    xaxis = {"type": "category", "automargin": True, "showgrid": False, "range": [-0.5, len(weeks) - 0.5]}
    return {"data": [line], "layout": charts.layout("rate", xaxis=xaxis)}
