"""The Cost page: what a period's model calls cost, by skill, model, end user and day."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.common import charts, filter_bar, labels, tiles
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import NONE, ScopeQuery, Text
from skillops.core import formatting, times
from skillops.core.times import DAY
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.queries import costs
from skillops.telemetry.queries.costs import CostRow, Spending
from skillops.telemetry.queries.indicators import INDICATORS
from skillops.telemetry.queries.metrics import ratio, whole_model_calls
from skillops.telemetry.queries.timeline import Timeline

DEFAULT_ROWS, MAX_ROWS = 10, 1000
COST_METRIC = INDICATORS["total_cost_usd"]
PURPOSE_COLOURS = {"inside": charts.ACCENT, "routing": charts.PALE, "answering": charts.TEAL}


class CostPageQuery(ScopeQuery):
    all = Text("The table to show in full: `skill`, `model` or `user`.")


@dataclass
class Row:
    label: str
    spending: Spending  # the sums for each purpose (inside, routing, answering), and their total
    link: str = ""  # where the label leads
    calls_link: str = ""
    is_unnamed: bool = False  # the "Others" row, or the costs that have no skill, model or user

    @property
    def cells(self) -> list[str]:
        """The cost of each purpose and the total. Blank if nothing was spent, since a dash means unpriced."""
        parts = [getattr(self.spending, name) for name in (*costs.PURPOSES, "total")]
        return [formatting.dollars(part.cost_usd) if part.model_calls else "" for part in parts]


@page("cost")
def cost(ctx: PageContext) -> HttpResponse:
    scope, models = ctx.scope, costs.breakdown("model", ctx.scope)
    spending = costs.combine(row.spending for row in models)
    filters = filter_bar.build(ctx, with_answering=True)
    if not spending.total.model_calls:
        return ctx.render("cost/page.html", filters=filters)
    period_us, zone = scope.end_us - scope.start_us, ctx.project.zone
    days = costs.DailyTimeline(scope, zone)
    daily_spending = costs.by_bucket(days) if period_us <= costs.MAX_DAYS * DAY else []
    timeline = days if 2 * DAY < period_us <= 120 * DAY else Timeline(scope, zone)
    skills = costs.breakdown("skill", scope, top=_row_limit(ctx, "skill"))
    top_models = costs.keep_top(models, _row_limit(ctx, "model"))
    previous_usd = costs.total(scope.previous).total.cost_usd
    change_text, change_tone = tiles.describe_change(COST_METRIC, spending.total.cost_usd, previous_usd)
    return ctx.render(
        "cost/page.html",
        filters=filters,
        total=Row(_("Total"), spending, calls_link=_calls_link(ctx)),
        change_text=change_text,
        change_tone=change_tone,
        purposes=_purpose_tiles(spending),
        unpriced_models=_unpriced_models(ctx, models),
        uncertain_models=_uncertain_models(ctx) if spending.total.uncertain else [],
        leaves_out_answering=costs.answering_scope(scope) is None,
        figure=_chart(ctx, timeline, daily_spending if timeline is days else costs.by_bucket(timeline)),
        skills=_rows(
            skills, _("No skill"), lambda name: (ctx.scoped("skill", name), _calls_link(ctx, skill=name))
        ),
        models=_rows(top_models, _("No model named"), lambda name: ("", "")),
        days=_day_rows(ctx, days, daily_spending),
        has_more_rows={"skill": any(r.others for r in skills), "model": any(r.others for r in top_models)},
    )


@page("cost")
def users(ctx: PageContext) -> HttpResponse:
    """The table by end user. Its query reads every call of the period, so the page loads it separately."""
    rows = costs.by_user(ctx.scope, top=_row_limit(ctx, "user"))
    return ctx.render(
        "cost/users.html",
        rows=_rows(
            rows, _("No user"), lambda name: (ctx.scoped("user", name), _calls_link(ctx, user_id=name))
        ),
        total=Row(_("Total"), costs.combine(row.spending for row in rows)),
        has_more_rows=any(row.others for row in rows) and ctx.query(CostPageQuery)["all"] != "user",
    )


def _row_limit(ctx: PageContext, dimension: str) -> int:
    return MAX_ROWS if ctx.query(CostPageQuery)["all"] == dimension else DEFAULT_ROWS


def _calls_link(ctx: PageContext, **query: object) -> str:
    return ctx.scoped("calls", **{"skill": _skill_filter(ctx), "order": "costliest", **query})


def _skill_filter(ctx: PageContext) -> str | None:
    """The page's `skill` parameter, which `ctx.scoped` does not pass on."""
    return NONE if ctx.scope.skill == "" else ctx.scope.skill


def _rows(rows: Sequence[CostRow], unnamed_label: str, links: Callable[[str], tuple[str, str]]) -> list[Row]:
    return [
        Row(row.name, row.spending, *links(row.name))
        if row.name
        else Row(_("Others") if row.others else unnamed_label, row.spending, is_unnamed=True)
        for row in rows
    ]


def _day_rows(ctx: PageContext, days: costs.DailyTimeline, daily_spending: Sequence[Spending]) -> list[Row]:
    rows = []
    for window, spending in zip(days.windows if daily_spending else (), daily_spending, strict=True):
        if spending.total.model_calls:
            period, day = ctx.during(*window), times.to_datetime(window[0], days.zone).date()
            link = ctx.scoped("cost", skill=_skill_filter(ctx), **period)
            rows.append(Row(day.isoformat(), spending, link, _calls_link(ctx, **period)))
    return rows[::-1]


def _purpose_tiles(spending: Spending) -> list[dict[str, Any]]:
    notes = {
        "inside": _("model calls made by skills"),
        "routing": _("model calls that chose a skill"),
        "answering": _("all other model calls"),
    }
    return [
        {
            "name": name,
            "sums": (sums := getattr(spending, name)),
            "share": None if sums.cost_usd is None else ratio(sums.cost, spending.total.cost),
            "colour": PURPOSE_COLOURS[name],
            "note": notes[name],
        }
        for name in costs.PURPOSES
    ]


def _unpriced_models(ctx: PageContext, models: Sequence[CostRow]) -> list[dict[str, Any]]:
    """The models whose calls are missing from the total, each with the reason that its cost is unknown."""
    price_book = PriceBook(ctx.project.prices.all())
    entries: list[dict[str, Any]] = []
    for row in models:
        sums, model = row.spending.total, row.name or ""
        has_price_now = model and price_book.rates(model, ctx.scope.end_us)
        price_reason = "priced_later" if has_price_now else "no_price" if model else "no_name"
        # `unmetered` counts the unpriced model calls that have no token counts.
        for reason, calls in ((price_reason, sums.unpriced - sums.unmetered), ("no_tokens", sums.unmetered)):
            if count := whole_model_calls(calls):
                entries.append({"model": model, "reason": reason, "calls": count})
    return sorted(entries, key=lambda entry: -entry["calls"])[:DEFAULT_ROWS]


def _uncertain_models(ctx: PageContext) -> list[dict[str, Any]]:
    counts = sorted(costs.uncertain_by_model(ctx.scope).items(), key=lambda item: (-item[1], item[0]))
    return [
        {"model": model, "reason": reason, "calls": whole_model_calls(calls)}
        for (model, reason), calls in counts[:DEFAULT_ROWS]
    ]


def _chart(ctx: PageContext, timeline: Timeline, buckets: Sequence[Spending]) -> charts.Figure:
    def link(start_us: int, end_us: int, query: Mapping[str, object]) -> str:
        period = ctx.during(start_us, end_us)
        if query["spent_on"] == "answering":  # these model calls belong to no skill call
            return ctx.scoped("cost", **period)
        return _calls_link(ctx, **period, **query)

    series = [
        charts.Series(
            labels.PURPOSE[name],
            [getattr(bucket, name).cost_usd if bucket.total.model_calls else None for bucket in buckets],
            PURPOSE_COLOURS[name],
            {"spent_on": name},
        )
        for name in costs.PURPOSES
    ]
    return charts.over_time(timeline, series, "usd", link, bars=True)
