"""The Calls page: a filtered list of calls, below a chart of their durations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.calls import filter_form
from dashboards.calls.api import CallListQuery
from dashboards.common import call_query, charts, excerpts, filter_bar
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.core import formatting
from skillops.telemetry.queries import call_list
from skillops.telemetry.queries.call_list import SHORTEST_MS, CallFilter, ScatterPoint
from skillops.telemetry.queries.metrics import known_cost
from skillops.telemetry.queries.search import Search
from skillops.telemetry.rows import Call

ROWS = 50


@dataclass
class Row:
    call: Call
    link: str
    cost_usd: float | None
    match: excerpts.Excerpt | None


class CallsPageQuery(CallListQuery):
    part = Text("`scatter` for the chart alone.")


@page("calls")
def calls(ctx: PageContext) -> HttpResponse:
    query = ctx.query(CallsPageQuery)
    call_filter, order = call_query.build_call_filter(query, ctx.project), query["order"]
    if query["part"] == "scatter":
        return _scatter(ctx, call_filter)
    found, next_cursor = call_list.page(call_filter, order=order, limit=ROWS, cursor=ctx.cursor)
    filters = {name: values for name, values in ctx.request.GET.lists() if name in call_query.FILTER_NAMES}
    return ctx.render(
        "calls/page.html",
        filters=filter_bar.build(ctx),
        form=filter_form.build(ctx),
        rows=[_row(ctx, call, call_filter.search) for call in found],
        next_cursor=next_cursor,
        order=order,
        orders={"newest": _("Newest"), "slowest": _("Slowest"), "costliest": _("Most expensive")},
        downloads={
            label: f"{ctx.api(name)}&{urlencode(filters, doseq=True)}".rstrip("&")
            for label, name in (("CSV", "calls-csv"), ("JSON Lines", "calls-jsonl"))
        },
    )


def _row(ctx: PageContext, call: Call, search: Search | None) -> Row:
    priced, unpriced = call.priced + call.routing_priced, call.unpriced + call.routing_unpriced
    cost = known_cost(call.cost_usd + call.routing_cost_usd, priced, unpriced) if priced + unpriced else None
    return Row(call, ctx.call_link(call), cost, _excerpt(call, search) if search else None)


def _excerpt(call: Call, search: Search) -> excerpts.Excerpt | None:
    found = (excerpts.find(search, column, getattr(call, column)) for column in call_list.SEARCHED_COLUMNS)
    return next(filter(None, found), None)


def _scatter(ctx: PageContext, call_filter: CallFilter) -> HttpResponse:
    """The count and the chart. They read every matching call, so the page loads them separately."""
    dots = call_list.scatter(call_filter)
    timed = [dot for dot in dots if dot.duration_ms is not None]
    total = sum(dot.calls for dot in dots)
    return ctx.render(
        "calls/scatter.html",
        total=total,
        failed=sum(dot.calls for dot in dots if dot.failed),
        untimed=total - sum(dot.calls for dot in timed),
        merged=any(dot.calls > 1 for dot in timed),
        figure=_scatter_figure(ctx, call_filter, timed) if timed else None,
    )


def _scatter_figure(ctx: PageContext, call_filter: CallFilter, dots: Sequence[ScatterPoint]) -> charts.Figure:
    axis = charts.time_axis(call_filter.scope.start_us, call_filter.scope.end_us, ctx.project.zone)
    layout = charts.layout("ms", legend=True, xaxis=axis, hovermode="closest")
    heights = [_height(dot) for dot in dots]
    steps = (1, 2, 5) if max(heights) < 100 * min(heights) else (1,)
    ticks = [step * 10.0**power for power in range(-1, 9) for step in steps]
    layout["yaxis"] |= {
        "type": "log",
        "range": [math.log10(min(heights)) - 0.25, math.log10(max(heights)) + 0.25],
        "tickvals": ticks,
        "ticktext": [formatting.duration(tick) for tick in ticks],
        "ticksuffix": "",
    }
    # A failure has a shape as well as a colour, and is drawn on top.
    kinds = (
        (False, _("Not failed"), charts.ACCENT, "circle", 0.4),
        (True, _("Failed"), charts.BAD, "x", 0.8),
    )
    data = [
        _points(ctx, [dot for dot in dots if dot.failed == failed], color=colour, symbol=shape, opacity=alpha)
        | {"name": name}
        for failed, name, colour, shape, alpha in kinds
    ]
    return {"data": data, "layout": layout}


def _points(ctx: PageContext, dots: Sequence[ScatterPoint], **marker: Any) -> dict[str, Any]:
    merged_note = _("one of %s calls near here")
    return {
        "mode": "markers",
        "x": [charts.wall_time(dot.start_us, ctx.project.zone) for dot in dots],
        "y": [_height(dot) for dot in dots],
        "marker": marker
        | {"size": [min(9, 5 + dot.calls.bit_length() // 2) for dot in dots], "line": {"width": 0}},
        "hovertext": [
            charts.escape_label(f"{dot.skill[:80]} · {formatting.duration(dot.duration_ms)}")
            + (f"<br>{merged_note % formatting.count(dot.calls)}" if dot.calls > 1 else "")
            for dot in dots
        ],
        "hovertemplate": "%{hovertext}<br>%{x}<extra></extra>",
        "customdata": [ctx.call_link(dot) for dot in dots],
    }


def _height(dot: ScatterPoint) -> float:
    return max(dot.duration_ms or 0, SHORTEST_MS)
