"""A project's prices and error rules, and applying them to past traces."""

from django.conf import settings
from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.accounts.roles import Right
from skillops.core import times
from skillops.telemetry.models import Currency, ErrorClass, Resettlement
from skillops.telemetry.pricing import prices as catalogue
from skillops.telemetry.scope import Scope

DAYS = 90
JOBS = 5


@page("settings", Right.ADMINISTER)
def prices(ctx: PageContext) -> HttpResponse:
    project, now = ctx.project, times.now_us()
    model = ctx.request.GET.get("model", "")
    return ctx.render(
        "prices/page.html",
        entries=catalogue.list_models(project, Scope(project.id, now - DAYS * times.DAY, now)),
        days=DAYS,
        model=model,
        price=next((price for price in project.prices.all() if price.model == model.lower()), None),
        currencies=Currency.choices,
        yuan_per_dollar=settings.YUAN_PER_DOLLAR,
        rules=project.error_rules.all(),
        classes=ErrorClass.choices,
        **_jobs(ctx),
    )


@page("settings", Right.ADMINISTER)
def progress(ctx: PageContext) -> HttpResponse:
    """Polled while a job runs."""
    return ctx.render("prices/reprocessing.html", polled=True, **_jobs(ctx))


def _jobs(ctx: PageContext) -> dict[str, list[Resettlement] | bool]:
    jobs = list(ctx.project.resettlements.all()[:JOBS])
    return {"jobs": jobs, "running": any(job.finished_at is None for job in jobs)}
