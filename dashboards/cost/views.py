"""What the model calls of a period cost, by skill, model, user and day."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.common import charts, filter_bar, labels, tiles
from dashboards.common.pages import PageContext, page
from skillops.core import formatting, times
from skillops.core.times import DAY
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.queries import costs
from skillops.telemetry.queries.costs import CostRow, Spending
from skillops.telemetry.queries.indicators import INDICATORS
from skillops.telemetry.queries.metrics import ratio
from skillops.telemetry.queries.timeline import Timeline

TOP, MOST = 10, 1000
COLOURS = {"inside": charts.ACCENT, "routing": charts.PALE, "answering": charts.PALETTE[1]}


@dataclass
class Row:
    label: str
    spending: Spending
    link: str = ""
    calls: str = ""  # the link to the calls behind its figures
    muted: bool = False

    @property
    def cells(self) -> list[str]:
        """Blank where nothing was spent, so that a dash only ever means unpriced."""
        parts = [getattr(self.spending, name) for name in (*costs.PURPOSES, "total")]
        return [formatting.dollars(part.cost_usd) if part.model_calls else "" for part in parts]


@page("cost")
def cost(ctx: PageContext) -> HttpResponse:
    scope, models = ctx.scope, costs.breakdown("model", ctx.scope)
    total = costs.combine(line.spending for line in models)
    if not total.total.model_calls:
        return ctx.render("cost/page.html", filters=filter_bar.build(ctx))
    length, zone = scope.end_us - scope.start_us, ctx.project.zone
    days = costs.DailyTimeline(scope, zone)
    daily = costs.by_bucket(days) if length <= costs.MAX_DAYS * DAY else []
    timeline = days if 2 * DAY < length <= 120 * DAY else Timeline(scope, zone)
    skills = costs.breakdown("skill", scope, top=_top(ctx, "skill"))
    top_models = costs.keep_top(models, _top(ctx, "model"))
    return ctx.render(
        "cost/page.html",
        filters=filter_bar.build(ctx),
        total=Row(_("Total"), total, calls=_calls(ctx)),
        change=tiles.describe_change(
            INDICATORS["total_cost_usd"], total.total.cost_usd, costs.total(scope.previous).total.cost_usd
        ),
        purposes=_purposes(total),
        unpriced=_unpriced(ctx, models),
        figure=_chart(ctx, timeline, daily if timeline is days else costs.by_bucket(timeline)),
        skills=_rows(
            skills,
            _("No skill"),
            lambda name: (ctx.scoped("skill", name), _calls(ctx, skill=name)),
        ),
        models=_rows(top_models, _("No model named"), lambda name: ("", "")),
        days=_days(ctx, days, daily),
        folded={
            "skill": any(line.others for line in skills),
            "model": any(line.others for line in top_models),
        },
    )


@page("cost")
def users(ctx: PageContext) -> HttpResponse:
    """Loaded after the page, since it reads every call of the period."""
    lines = costs.by_user(ctx.scope, top=_top(ctx, "user"))
    return ctx.render(
        "cost/users.html",
        rows=_rows(lines, _("No user"), lambda name: (ctx.scoped("user", name), _calls(ctx, user_id=name))),
        total=Row(_("Total"), costs.combine(line.spending for line in lines)),
        more=any(line.others for line in lines) and ctx.request.GET.get("all") != "user",
    )


def _top(ctx: PageContext, dimension: str) -> int:
    return MOST if ctx.request.GET.get("all") == dimension else TOP


def _calls(ctx: PageContext, **query: object) -> str:
    return ctx.scoped("calls", **{"skill": ctx.request.GET.get("skill"), "order": "costliest", **query})


def _rows(lines: Sequence[CostRow], unnamed: str, links: Callable[[str], tuple[str, str]]) -> list[Row]:
    return [
        Row(line.name, line.spending, *links(line.name))
        if line.name
        else Row(_("Others") if line.others else unnamed, line.spending, muted=True)
        for line in lines
    ]


def _days(ctx: PageContext, days: costs.DailyTimeline, daily: Sequence[Spending]) -> list[Row]:
    rows = []
    for window, spending in zip(days.windows if daily else (), daily, strict=True):
        if spending.total.model_calls:
            during, day = ctx.during(*window), times.to_datetime(window[0], days.zone).date()
            link = ctx.scoped("cost", skill=ctx.request.GET.get("skill"), **during)
            rows.append(Row(day.isoformat(), spending, link, _calls(ctx, **during)))
    return rows[::-1]


def _purposes(total: Spending) -> list[dict[str, Any]]:
    notes = {
        "inside": _("model calls made by skills"),
        "routing": _("model calls that chose a skill"),
        "answering": _("all other model calls"),
    }
    return [
        {
            "name": name,
            "sums": (sums := getattr(total, name)),
            "share": None if sums.cost_usd is None else ratio(sums.cost, total.total.cost),
            "colour": COLOURS[name],
            "note": notes[name],
        }
        for name in costs.PURPOSES
    ]


def _unpriced(ctx: PageContext, models: Sequence[CostRow]) -> list[dict[str, Any]]:
    """Each model whose calls the total leaves out, and why: a price helps only some."""
    book = PriceBook(ctx.project.prices.all())
    found: list[dict[str, Any]] = []
    for line in models:
        sums, model = line.spending.total, line.name or ""
        priced_now = model and book.rates(model, ctx.scope.end_us)
        reason = "stale" if priced_now else "price" if model else "name"
        for why, calls in ((reason, sums.unpriced - sums.unmetered), ("tokens", sums.unmetered)):
            if count := math.ceil(round(calls, 6)):
                found.append({"model": model, "why": why, "calls": count})
    return sorted(found, key=lambda entry: -entry["calls"])[:TOP]


def _chart(ctx: PageContext, timeline: Timeline, buckets: Sequence[Spending]) -> charts.Figure:
    def link(start_us: int, end_us: int, query: Mapping[str, object]) -> str:
        during = ctx.during(start_us, end_us)
        if query["spent_on"] == "answering":  # which belongs to no call
            return ctx.scoped("cost", **during)
        return _calls(ctx, **during, **query)

    series = [
        charts.Series(
            labels.PURPOSE[name],
            [getattr(bucket, name).cost_usd if bucket.total.model_calls else None for bucket in buckets],
            COLOURS[name],
            {"spent_on": name},
        )
        for name in costs.PURPOSES
    ]
    return charts.over_time(timeline, series, "usd", link, bars=True)
