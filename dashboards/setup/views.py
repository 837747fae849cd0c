"""The set-up page: how to connect an agent, and which fields its calls still lack."""

from django.http import HttpResponse
from django_htmx.http import HTMX_STOP_POLLING

from dashboards.common.pages import PageContext, page
from dashboards.setup import missing_fields
from skillops.accounts import addresses
from skillops.core.times import DAY, HOUR
from skillops.telemetry.queries import coverage, traces
from skillops.telemetry.scope import Scope


@page("settings")
def setup(ctx: PageContext) -> HttpResponse:
    server = addresses.base_url_for(ctx.request)
    hour = traces.latest_hour(ctx.project.id)
    if hour is None:
        return ctx.render("setup/page.html", server=server)
    scope = ctx.scope
    fields = coverage.measure(scope)
    if not any(field.total for field in fields):
        # Imported traffic may be older than the period, so look at the last week that has any.
        end_us = (hour + 1) * HOUR
        scope = Scope(ctx.project.id, max(0, end_us - 7 * DAY), end_us)
        fields = coverage.measure(scope)
    rows = [(field, missing_fields.ADVICE[field.field]) for field in fields]
    has_calls = any(field.total for field in fields)
    return ctx.render("setup/page.html", server=server, scope=scope, rows=rows, has_calls=has_calls)


@page("settings")
def first_event(ctx: PageContext) -> HttpResponse:
    """Polled until the first event arrives. The page is not reloaded, as it may show a token only once."""
    hour = traces.latest_hour(ctx.project.id)
    if hour is None:
        return ctx.render("setup/first_event.html")
    arrived = ctx.link("overview", **ctx.week_ending(hour * HOUR))
    return ctx.render("setup/first_event.html", arrived=arrived, http_status=HTMX_STOP_POLLING)
