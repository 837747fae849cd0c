"""The explorer: the calls behind any figure."""

from dataclasses import dataclass
from urllib.parse import urlencode

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.calls import filter_form, scatter
from dashboards.common import call_query, excerpts, filter_bar
from dashboards.common.pages import PageContext, page
from skillops.telemetry.queries import call_list
from skillops.telemetry.queries.metrics import known_cost
from skillops.telemetry.queries.search import Search
from skillops.telemetry.rows import Call

ROWS = 50


@dataclass
class Row:
    call: Call
    address: str
    cost_usd: float | None
    match: excerpts.Excerpt | None


@page("calls")
def calls(ctx: PageContext) -> HttpResponse:
    query = ctx.request.GET
    wanted, order = call_query.selection_of(query, ctx.project), call_query.order_of(query)
    if query.get("part") == "scatter":
        return scatter.render(ctx, wanted)
    found, following = call_list.page(wanted, order=order, limit=ROWS, cursor=query.get("cursor", ""))
    kept = {name: values for name, values in query.lists() if name in call_query.NAMES}
    return ctx.render(
        "calls/explorer.html",
        filters=filter_bar.bar(ctx),
        form=filter_form.build(ctx),
        rows=[_row(ctx, call, wanted.search) for call in found],
        following=following,
        order=order,
        orders={"newest": _("Newest"), "slowest": _("Slowest"), "costliest": _("Costliest")},
        downloads={
            label: f"{ctx.api(name)}&{urlencode(kept, doseq=True)}".rstrip("&")
            for label, name in (("CSV", "calls-csv"), ("JSON Lines", "calls-jsonl"))
        },
    )


def _row(ctx: PageContext, call: Call, search: Search | None) -> Row:
    priced, unpriced = call.priced + call.routing_priced, call.unpriced + call.routing_unpriced
    cost = known_cost(call.cost_usd + call.routing_cost_usd, priced, unpriced) if priced + unpriced else None
    address = ctx.link("trace", call.trace_id, span=call.span_id)
    return Row(call, address, cost, _match(call, search) if search else None)


def _match(call: Call, search: Search) -> excerpts.Excerpt | None:
    found = (excerpts.find(search, column, getattr(call, column)) for column in call_list.SEARCHED_COLUMNS)
    return next(filter(None, found), None)
