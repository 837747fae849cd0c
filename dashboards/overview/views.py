"""The Overview page: totals, the skills that need attention, and a row for each skill."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.http import HttpResponse
from django.utils.safestring import SafeString, mark_safe
from rest_framework import serializers

from dashboards.common import filter_bar, labels, release_markers, tiles
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import DisplayOption, Text
from skillops.accounts import addresses
from skillops.core.times import HOUR
from skillops.storage.clickhouse import parallel
from skillops.telemetry import periods
from skillops.telemetry.queries import coverage, metrics, traces
from skillops.telemetry.queries.indicators import INDICATORS
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.queries.overview import Overview
from skillops.telemetry.scope import Scope

SPARKLINE_HEIGHT = 22
MAX_ROWS = 100
COLUMNS = (
    *("calls", "success_rate", "success_rate_excluding_business", "fallback_rate"),
    *("avg_ms", "p50_ms", "p95_ms", "p99_ms", "tokens", "total_cost_usd"),
)

# Each metric's filters as a query string. They are encoded once, because the table may hold a thousand links.
ENCODED_FILTERS = {name: f"&{urlencode(query, doseq=True)}" for name, query in tiles.CALL_FILTERS.items()}


class OverviewQuery(serializers.Serializer):
    metric = DisplayOption(tiles.METRICS, default="calls")
    sort = DisplayOption(tiles.sort_orders(COLUMNS), default="-calls")
    all = Text("Set to list every skill.")


@dataclass
class Row:
    skill: str
    stats: Stats
    sparkline: str
    cells: list[tuple[str, str, bool]]  # text, link, and whether the metric got worse


@page("overview")
def overview_page(ctx: PageContext) -> HttpResponse:
    filters_future = parallel.start(filter_bar.build, ctx)
    overview = Overview(ctx.scope, ctx.project.zone)
    if not overview.current:
        return _no_calls(ctx, filters_future.result())
    query = ctx.query(OverviewQuery)
    metric, sort = query["metric"], query["sort"]
    ranked_skills = tiles.rank_skills(overview.current, sort)
    shown_skills = ranked_skills if query["all"] else ranked_skills[:MAX_ROWS]
    buckets = (
        overview.timeline.stats(metrics.HEADLINE_COUNTS, percentiles=metric == "p95_ms")
        if metric in ("p95_ms", "total_cost_usd")
        else overview.totals()
    )
    current = metrics.combine(overview.current.values())
    previous = metrics.combine(overview.previous.values())
    figure = tiles.metric_chart(ctx, overview.timeline, buckets, metric)
    markers = release_markers.for_timeline(ctx.project, overview.timeline)
    missing_fields = coverage.missing_important_fields(ctx.scope, current)
    return ctx.render(
        "overview/page.html",
        filters=filters_future.result(),
        metric=metric,
        tiles=tiles.build(ctx, current, previous),
        figure=release_markers.add_to_figure(figure, markers),
        regressed_skills=_regressed_skills(ctx, overview),
        unmonitored_environments=overview.unmonitored_environments,
        columns=[(name, tiles.COLUMNS[name][0]) for name in COLUMNS],
        sort=sort,
        rows=_rows(ctx, overview, shown_skills),
        missing_fields=[labels.OPTIONAL_FIELD[field] for field in missing_fields],
        skill_count=len(ranked_skills),
    )


def _no_calls(ctx: PageContext, filters: filter_bar.FilterBar) -> HttpResponse:
    """The page for a period without calls: a link to the latest calls, or set-up steps if none came."""
    latest_hour = traces.latest_hour(ctx.project.id)  # in hours since the epoch
    # All the traces may have expired while their rollups remain.
    all_time = Scope(ctx.project.id, 0, periods.LATEST_US)
    if latest_hour is None and (rollup_hour_us := metrics.last_hour_us(all_time)):
        latest_hour = rollup_hour_us // HOUR
    if latest_hour is None:
        return ctx.render("overview/no_data.html", server_url=addresses.base_url_for(ctx.request))
    hour_us = latest_hour * HOUR
    link = ctx.link("overview", **ctx.week_ending(hour_us))
    return ctx.render("overview/page.html", filters=filters, latest_week_link=link, latest_hour_us=hour_us)


def _rows(ctx: PageContext, overview: Overview, skills: list[str]) -> list[Row]:
    rows = []
    for skill in skills:
        stats, link = overview.current[skill], ctx.scoped("calls", skill=skill)
        worse_metrics = {change.metric for change in overview.regressions if change.skill == skill}
        cells = [
            (tiles.format_column(name, stats), link + ENCODED_FILTERS.get(name, ""), name in worse_metrics)
            for name in COLUMNS
        ]
        rows.append(Row(skill, stats, _sparkline(overview.buckets.get(skill, ())), cells))
    return rows


def _regressed_skills(ctx: PageContext, overview: Overview) -> list[dict[str, Any]]:
    """One entry for each skill that got worse. `worst` is its most serious regression.

    `passed_up` is true if most of the skill's faults started in nested skills.
    """
    entries: dict[str, dict[str, Any]] = {}
    for regression in overview.regressions:
        indicator, stats = INDICATORS[regression.metric], overview.current[regression.skill]
        entry = entries.setdefault(
            regression.skill,
            {"worst": regression, "changes": [], "passed_up": stats.passed_up * 2 > stats.faults > 0},
        )
        filters = ctx.during(regression.start_us, regression.end_us) | tiles.CALL_FILTERS[regression.metric]
        entry["changes"].append(
            {
                "label": tiles.COLUMNS[regression.metric.removesuffix("_excluding_business")][0],
                "before": indicator.format(regression.before),
                "after": indicator.format(regression.after),
                "link": ctx.scoped("calls", skill=regression.skill, **filters),
            }
        )
    return list(entries.values())


def _sparkline(buckets: Sequence[Stats]) -> SafeString:
    """Calls over time as small bars, with the failures (except business failures) in red."""
    peak = max((bucket.calls for bucket in buckets), default=0) or 1

    def bars(counts: Sequence[int]) -> str:
        return "".join(
            f"M{x} {SPARKLINE_HEIGHT}h.8v-{max(0.6, SPARKLINE_HEIGHT * count / peak):.1f}h-.8z"
            for x, count in enumerate(counts)
            if count
        )

    return mark_safe(  # safe, because only numbers are interpolated
        f'<svg class="spark" width="120" height="{SPARKLINE_HEIGHT}"'
        f' viewBox="0 0 {len(buckets)} {SPARKLINE_HEIGHT}"'
        ' preserveAspectRatio="none" aria-hidden="true">'
        f'<path class="calls" d="{bars([bucket.calls for bucket in buckets])}"/>'
        f'<path class="faults" d="{bars([bucket.faults for bucket in buckets])}"/></svg>'
    )
