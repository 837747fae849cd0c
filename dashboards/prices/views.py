"""The settings page for model prices and error rules, and for applying them to past traces."""

from typing import Any

from django.conf import settings
from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.accounts.roles import Right
from skillops.core import times
from skillops.telemetry.models import Currency, ErrorClass
from skillops.telemetry.pricing import prices
from skillops.telemetry.scope import Scope

MODEL_USAGE_DAYS = 90
MAX_JOBS_SHOWN = 5


class PricesPageQuery(serializers.Serializer):
    model = Text("The model whose price to edit.")


@page("settings", Right.ADMINISTER)
def price_settings(ctx: PageContext) -> HttpResponse:
    project, now_us = ctx.project, times.now_us()
    model = ctx.query(PricesPageQuery)["model"]
    return ctx.render(
        "prices/page.html",
        models=prices.list_models(project, Scope(project.id, now_us - MODEL_USAGE_DAYS * times.DAY, now_us)),
        usage_days=MODEL_USAGE_DAYS,
        edited_model=model,
        price=next((price for price in project.prices.all() if price.model == model.lower()), None),
        currencies=Currency.choices,
        yuan_per_dollar=settings.YUAN_PER_DOLLAR,
        rules=project.error_rules.all(),
        error_classes=ErrorClass.choices,
        **_jobs_context(ctx),
    )


@page("settings", Right.ADMINISTER)
def progress(ctx: PageContext) -> HttpResponse:
    """The list of reprocessing jobs, which the page polls while a job is running."""
    return ctx.render("prices/reprocessing.html", is_poll=True, **_jobs_context(ctx))


def _jobs_context(ctx: PageContext) -> dict[str, Any]:
    jobs = list(ctx.project.resettlements.all()[:MAX_JOBS_SHOWN])  # the table of reprocessing jobs
    return {"jobs": jobs, "is_running": any(job.finished_at is None for job in jobs)}
