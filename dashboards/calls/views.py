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

PAGE_SIZE = 50


@dataclass
class Row:
    call: Call
    link: str
    cost_usd: float | None
    match: excerpts.Excerpt | None  # the text around the searched words

    @property
    def origin(self) -> str:
        return " · ".join(filter(None, (self.call.agent, self.call.server)))


class CallsPageQuery(CallListQuery):
    part = Text("`scatter` for the chart alone.")


@page("calls")
def calls(ctx: PageContext) -> HttpResponse:
    query = ctx.query(CallsPageQuery)
    call_filter, order = call_query.build_call_filter(query, ctx.project), query["order"]
    if query["part"] == "scatter":
        return _scatter(ctx, call_filter)
    page_calls, next_cursor = call_list.page(call_filter, order=order, limit=PAGE_SIZE, cursor=ctx.cursor)
    filters = {name: values for name, values in ctx.request.GET.lists() if name in call_query.FILTER_NAMES}
    return ctx.render(
        "calls/page.html",
        filters=filter_bar.build(ctx),
        form=filter_form.build(ctx),
        rows=[_row(ctx, call, call_filter.search) for call in page_calls],
        next_cursor=next_cursor,
        order=order,
        orders={"newest": _("Newest"), "slowest": _("Slowest"), "costliest": _("Most expensive")},
        downloads={
            label: f"{ctx.api(name)}&{urlencode(filters, doseq=True)}".rstrip("&")
            for label, name in (("CSV", "calls-csv"), ("JSON Lines", "calls-jsonl"))
        },
    )


def _row(ctx: PageContext, call: Call, search: Search | None) -> Row:
    # How many model calls, inside the skill or choosing it, have a known and an unknown cost.
    priced, unpriced = call.priced + call.routing_priced, call.unpriced + call.routing_unpriced
    cost = known_cost(call.cost_usd + call.routing_cost_usd, priced, unpriced) if priced + unpriced else None
    return Row(call, ctx.call_link(call), cost, _excerpt(call, search) if search else None)


def _excerpt(call: Call, search: Search) -> excerpts.Excerpt | None:
    matches = (excerpts.find(search, column, getattr(call, column)) for column in call_list.SEARCHED_COLUMNS)
    return next(filter(None, matches), None)


def _scatter(ctx: PageContext, call_filter: CallFilter) -> HttpResponse:
    """The count and the chart. Both read every matching call, so the page loads them separately."""
    dots = call_list.scatter(call_filter)
    timed_dots = [dot for dot in dots if dot.duration_ms is not None]
    total = sum(dot.calls for dot in dots)
    return ctx.render(
        "calls/scatter.html",
        total=total,
        failed_count=sum(dot.calls for dot in dots if dot.failed),
        untimed_count=total - sum(dot.calls for dot in timed_dots),
        has_shared_dots=any(dot.calls > 1 for dot in timed_dots),
        figure=_scatter_figure(ctx, call_filter, timed_dots) if timed_dots else None,
    )


def _scatter_figure(ctx: PageContext, call_filter: CallFilter, dots: Sequence[ScatterPoint]) -> charts.Figure:
    axis = charts.time_axis(call_filter.scope.start_us, call_filter.scope.end_us, ctx.project.zone)
    layout = charts.layout("ms", legend=True, xaxis=axis, hovermode="closest")
    plotted_ms = [_plotted_ms(dot) for dot in dots]
    multiples = (1, 2, 5) if max(plotted_ms) < 100 * min(plotted_ms) else (1,)  # ticks per power of ten
    ticks = [multiple * 10.0**power for power in range(-1, 9) for multiple in multiples]
    layout["yaxis"] |= {
        "type": "log",
        "range": [math.log10(min(plotted_ms)) - 0.25, math.log10(max(plotted_ms)) + 0.25],
        "tickvals": ticks,
        "ticktext": [formatting.duration(tick) for tick in ticks],
        "ticksuffix": "",
    }
    # A failure has a shape as well as a colour, and is drawn on top.
    dot_styles = (
        (False, _("Not failed"), charts.ACCENT, "circle", 0.4),
        (True, _("Failed"), charts.BAD, "x", 0.8),
    )
    data = []
    for failed, name, colour, shape, opacity in dot_styles:
        group = [dot for dot in dots if dot.failed == failed]
        data.append(_dot_series(ctx, group, color=colour, symbol=shape, opacity=opacity) | {"name": name})
    return {"data": data, "layout": layout}


def _dot_series(ctx: PageContext, dots: Sequence[ScatterPoint], **marker: Any) -> dict[str, Any]:
    shared_dot_note = _("one of %s calls near here")
    return {
        "mode": "markers",
        "x": [charts.wall_time(dot.start_us, ctx.project.zone) for dot in dots],
        "y": [_plotted_ms(dot) for dot in dots],
        "marker": marker
        | {"size": [min(9, 5 + dot.calls.bit_length() // 2) for dot in dots], "line": {"width": 0}},
        "hovertext": [
            charts.escape_label(f"{dot.skill[:80]} · {formatting.duration(dot.duration_ms)}")
            + (f"<br>{shared_dot_note % formatting.count(dot.calls)}" if dot.calls > 1 else "")
            for dot in dots
        ],
        "hovertemplate": "%{hovertext}<br>%{x}<extra></extra>",
        "customdata": [ctx.call_link(dot) for dot in dots],
    }


def _plotted_ms(dot: ScatterPoint) -> float:
    return max(dot.duration_ms or 0, SHORTEST_MS)
