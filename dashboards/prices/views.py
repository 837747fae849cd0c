"""A project's prices and error rules, and applying them to past traces."""

from django.conf import settings
from django.http import HttpResponse

from dashboards.common.pages import Visit, page
from skillops.accounts.roles import Right
from skillops.core import times
from skillops.telemetry.models import Currency, ErrorClass, Resettlement
from skillops.telemetry.pricing import prices as catalogue
from skillops.telemetry.scope import Scope

DAYS = 90
JOBS = 5


@page("settings", Right.ADMINISTER)
def prices(visit: Visit) -> HttpResponse:
    project, now = visit.project, times.now_us()
    model = visit.request.GET.get("model", "")
    return visit.render(
        "prices/page.html",
        entries=catalogue.list_models(project, Scope(project.id, now - DAYS * times.DAY, now)),
        days=DAYS,
        model=model,
        price=next((price for price in project.prices.all() if price.model == model.lower()), None),
        currencies=Currency.choices,
        yuan_per_dollar=settings.YUAN_PER_DOLLAR,
        rules=project.error_rules.all(),
        classes=ErrorClass.choices,
        **_jobs(visit),
    )


@page("settings", Right.ADMINISTER)
def progress(visit: Visit) -> HttpResponse:
    """Polled while a job runs."""
    return visit.render("prices/reprocessing.html", polled=True, **_jobs(visit))


def _jobs(visit: Visit) -> dict[str, list[Resettlement] | bool]:
    jobs = list(visit.project.resettlements.all()[:JOBS])
    return {"jobs": jobs, "running": any(job.finished_at is None for job in jobs)}
