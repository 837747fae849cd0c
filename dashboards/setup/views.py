"""The set-up page: how to connect an agent, which fields its calls lack, and what was not read."""

from typing import Any

from django.http import HttpResponse
from django_htmx.http import HTMX_STOP_POLLING

from dashboards.common.pages import PageContext, page
from dashboards.setup import missing_fields
from skillops.accounts import addresses
from skillops.core.times import DAY, HOUR
from skillops.operations import counters
from skillops.telemetry.queries import coverage, traces, unrecognised
from skillops.telemetry.scope import Scope

MAX_ROWS = 50  # in each table of what was not read; the API has more
APPROVAL_EVENTS = ("claude_code.tool_decision", "codex.tool_decision")  # discarded unless they are denials


@page("settings")
def setup(ctx: PageContext) -> HttpResponse:
    values: dict[str, Any] = {
        "server_url": addresses.base_url_for(ctx.request),
        "discards": counters.recent_discards(ctx.project.id)[:MAX_ROWS],
        "approval_events": APPROVAL_EVENTS,
    }
    latest_hour = traces.latest_hour(ctx.project.id)  # in hours since the epoch
    if latest_hour is None:
        return ctx.render("setup/page.html", **values)
    scope = ctx.scope
    coverages = coverage.measure(scope)
    if not any(field.total for field in coverages):
        # Imported traffic may be older than the period, so look at the last week that has traffic.
        end_us = (latest_hour + 1) * HOUR
        scope = Scope(ctx.project.id, max(0, end_us - 7 * DAY), end_us)
        coverages = coverage.measure(scope)
    rows = [(field, missing_fields.ADVICE[field.field]) for field in coverages]
    has_calls = any(field.total for field in coverages)
    values["unrecognised"] = unrecognised.by_name(scope)[:MAX_ROWS]
    return ctx.render("setup/page.html", scope=scope, rows=rows, has_calls=has_calls, **values)


@page("settings")
def first_event(ctx: PageContext) -> HttpResponse:
    """Polled until the first event arrives. A reload of the page would lose the token that it shows."""
    latest_hour = traces.latest_hour(ctx.project.id)  # in hours since the epoch
    if latest_hour is None:
        return ctx.render("setup/first_event.html")
    overview_link = ctx.link("overview", **ctx.week_ending(latest_hour * HOUR))
    return ctx.render("setup/first_event.html", overview_link=overview_link, http_status=HTMX_STOP_POLLING)
