"""Connecting an agent, and what its traffic still lacks."""

from django.http import HttpResponse
from django_htmx.http import HTMX_STOP_POLLING

from dashboards.common.pages import PageContext, page
from dashboards.setup import missing_fields
from skillops.accounts import addresses
from skillops.core.times import DAY, HOUR
from skillops.telemetry.queries import coverage, traces


def onboarding(ctx: PageContext) -> HttpResponse:
    """The overview of a project that has no span."""
    return ctx.render("setup/no_data.html", server=addresses.base_url_for(ctx.request))


@page("settings")
def setup(ctx: PageContext) -> HttpResponse:
    server = addresses.base_url_for(ctx.request)
    hour = traces.latest_hour(ctx.project.id)
    if hour is None:
        return ctx.render("setup/page.html", server=server)
    scope = ctx.scope
    fields = coverage.measure(scope)
    if not any(one.total for one in fields):
        # Imported traffic may be older than the period.
        start, end = _week_until(hour)
        scope = scope.replace(start_us=start, end_us=end, **dict.fromkeys(scope.filters))
        fields = coverage.measure(scope)
    rows = [(one, missing_fields.ADVICE[one.field]) for one in fields]
    return ctx.render(
        "setup/page.html", server=server, scope=scope, rows=rows, has_calls=any(one.total for one in fields)
    )


@page("settings")
def first_event(ctx: PageContext) -> HttpResponse:
    """Polled. The page around it stays, since it may hold a token that cannot be shown again."""
    hour = traces.latest_hour(ctx.project.id)
    if hour is None:
        return ctx.render("setup/first_event.html")
    response = ctx.render(
        "setup/first_event.html", arrived=ctx.link("overview", **ctx.during(*_week_until(hour)))
    )
    response.status_code = HTMX_STOP_POLLING
    return response


def _week_until(hour: int) -> tuple[int, int]:
    end = (hour + 1) * HOUR
    return max(0, end - 7 * DAY), end
