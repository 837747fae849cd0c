"""The explorer: the calls behind any figure."""

import re
from dataclasses import dataclass
from urllib.parse import urlencode

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards import selecting
from dashboards.pages import calls_form, calls_scatter, filters
from dashboards.pages.base import Visit, page
from skillops.addresses import trace_path
from skillops.telemetry import explorer, selection
from skillops.telemetry.metrics import known_cost
from skillops.telemetry.settled import Call

ROWS = 50
BEFORE_MATCH, AFTER_MATCH = 16, 160


@dataclass
class Match:
    field: str  # empty for the context, which has a column of its own
    before: str
    text: str
    after: str


@dataclass
class Row:
    call: Call
    address: str
    cost_usd: float | None
    match: Match | None


@page("calls")
def calls(visit: Visit) -> HttpResponse:
    query = visit.request.GET
    wanted, order = selecting.selection_of(query, visit.project), selecting.order_of(query)
    if query.get("part") == "scatter":
        return calls_scatter.render(visit, wanted)
    found, following = explorer.page(wanted, order=order, limit=ROWS, cursor=query.get("cursor", ""))
    kept = {
        name: values for name, values in query.lists() if name not in ("cursor", "order", "project", "via")
    }
    return visit.render(
        "calls/explorer",
        filters=filters.bar(visit),
        form=calls_form.build(visit),
        rows=[_row(visit, call, wanted.text) for call in found],
        following=following,
        order=order,
        orders={"newest": _("Newest"), "slowest": _("Slowest"), "costliest": _("Costliest")},
        downloads={
            label: f"{visit.api(name)}&{urlencode(kept, doseq=True)}".rstrip("&")
            for label, name in (("CSV", "calls.csv"), ("JSON Lines", "calls.jsonl"))
        },
    )


def _row(visit: Visit, call: Call, text: str) -> Row:
    priced, unpriced = call.priced + call.routing_priced, call.unpriced + call.routing_unpriced
    cost = known_cost(call.cost_usd + call.routing_cost_usd, priced, unpriced) if priced + unpriced else None
    address = trace_path(visit.project, call.trace_id, span=call.span_id)
    return Row(call, address, cost, _match(call, text) if text else None)


def _match(call: Call, text: str) -> Match | None:
    pattern = re.compile("|".join(map(re.escape, selection.spellings(text))), re.IGNORECASE)
    for field, held in (("", call.context), (_("Params"), call.params), (_("Result"), call.result)):
        if found := pattern.search(held):
            start, end = found.span()
            before = "…" + held[start - BEFORE_MATCH : start] if start > BEFORE_MATCH else held[:start]
            return Match(field, before, found[0], held[end : end + AFTER_MATCH])
    return None
