"""Every skill over a period: what changed, what needs attention, and one row each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.http import HttpResponse
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext_lazy as _

from dashboards.common import filter_bar, release_markers, tiles
from dashboards.common.pages import PageContext, page
from dashboards.setup import missing_fields, views
from skillops.core import formatting
from skillops.core.times import DAY, HOUR
from skillops.storage.clickhouse import parallel
from skillops.telemetry import periods
from skillops.telemetry.queries import coverage, metrics, traces
from skillops.telemetry.queries.indicators import INDICATORS
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.queries.overview import Overview
from skillops.telemetry.scope import Scope

SPARKLINE_HEIGHT = 22


def _sparkline(buckets: Sequence[Stats]) -> SafeString:
    """Calls as bars, with the failures that are not business ones in red at their foot."""
    peak = max((bucket.calls for bucket in buckets), default=0) or 1

    def bars(counts: Sequence[int]) -> str:
        return "".join(
            f"M{x} {SPARKLINE_HEIGHT}h.8v-{max(0.6, SPARKLINE_HEIGHT * n / peak):.1f}h-.8z"
            for x, n in enumerate(counts)
            if n
        )

    return mark_safe(  # holds numbers only
        f'<svg class="spark" width="120" height="{SPARKLINE_HEIGHT}" viewBox="0 0 {len(buckets)} {SPARKLINE_HEIGHT}"'
        ' preserveAspectRatio="none" aria-hidden="true">'
        f'<path class="calls" d="{bars([bucket.calls for bucket in buckets])}"/>'
        f'<path class="faults" d="{bars([bucket.faults for bucket in buckets])}"/></svg>'
    )


ROWS = 100
COLUMNS = {
    "calls": (_("Calls"), formatting.count),
    "success_rate": (_("Success rate"), formatting.percent),
    "success_rate_excluding_business": (_("Excl. business"), formatting.percent),
    "fallback_rate": (_("Fallback"), formatting.percent),
    "avg_ms": (_("Average"), formatting.duration),
    "p50_ms": ("p50", formatting.duration),
    "p95_ms": ("p95", formatting.duration),
    "p99_ms": ("p99", formatting.duration),
    "tokens": (_("Tokens"), formatting.compact),
    "total_cost_usd": (_("Cost"), formatting.dollars),
}

# Encoded once, since the table holds a thousand links.
BEHIND = {name: f"&{urlencode(query, doseq=True)}" for name, query in tiles.CALL_FILTERS.items()}


@dataclass
class Row:
    skill: str
    stats: Stats
    spark: str
    cells: list[tuple[str, str, bool]]  # text, link, and whether the figure got worse


@page("overview")
def overview(ctx: PageContext) -> HttpResponse:
    bar = parallel.start(filter_bar.build, ctx)
    survey = Overview(ctx.scope, ctx.project.zone)
    if not survey.current:
        return _nothing(ctx, bar.result())
    query = ctx.request.GET
    metric = query["metric"] if query.get("metric") in tiles.METRICS else "calls"
    sort = query["sort"] if query.get("sort", "").removeprefix("-") in (*COLUMNS, "skill") else "-calls"
    ranked = _ranked(survey.current, sort)
    shown = ranked if query.get("all") else ranked[:ROWS]
    buckets = (
        survey.timeline.stats(metrics.HEADLINE_COUNTS, percentiles=metric == "p95_ms")
        if metric in ("p95_ms", "total_cost_usd")
        else survey.totals()
    )
    now, before = metrics.combine(survey.current.values()), metrics.combine(survey.previous.values())
    figure = tiles.metric_chart(ctx, survey.timeline, buckets, metric)
    return ctx.render(
        "overview/page.html",
        filters=bar.result(),
        metric=metric,
        tiles=tiles.build(ctx, now, before),
        figure=release_markers.add_to_figure(
            figure, release_markers.for_timeline(ctx.project, survey.timeline)
        ),
        attention=_attention(ctx, survey),
        unwatched=survey.unmonitored_environments,
        columns=[(name, label) for name, (label, _show) in COLUMNS.items()],
        sort=sort,
        rows=_rows(ctx, survey, shown),
        lacking=[missing_fields.ADVICE[field].label for field in coverage.missing_important_fields(now)],
        skill_count=len(ranked),
    )


def _nothing(ctx: PageContext, bar: filter_bar.FilterBar) -> HttpResponse:
    hour = traces.latest_hour(ctx.project.id)
    # Its traces may all have expired, and left their figures.
    if hour is None and (at_us := metrics.last_hour_us(Scope(ctx.project.id, 0, periods.LATEST_US))):
        hour = at_us // HOUR
    if hour is None:
        return views.onboarding(ctx)
    latest = ctx.link("overview", **ctx.during(max(0, (hour + 1) * HOUR - 7 * DAY), (hour + 1) * HOUR))
    return ctx.render("overview/page.html", filters=bar, latest=latest, latest_us=hour * HOUR)


def _ranked(skills: dict[str, Stats], sort: str) -> list[str]:
    """Skills without the figure come last in either direction."""
    name, descending = sort.removeprefix("-"), sort.startswith("-")
    if name == "skill":
        return sorted(skills, key=str.casefold, reverse=descending)
    values = {skill: getattr(skills[skill], name) for skill in sorted(skills)}
    known = sorted((s for s in values if values[s] is not None), key=values.__getitem__, reverse=descending)
    return known + [skill for skill, value in values.items() if value is None]


def _rows(ctx: PageContext, survey: Overview, skills: list[str]) -> list[Row]:
    worse = {(item.skill, item.metric) for item in survey.regressions}
    rows = []
    for skill in skills:
        stats, calls = survey.current[skill], ctx.scoped("calls", skill=skill)
        cells = [
            (
                show(getattr(stats, name)),
                calls + BEHIND.get(name, ""),
                (skill, name) in worse,
            )
            for name, (_label, show) in COLUMNS.items()
        ]
        rows.append(Row(skill, stats, _sparkline(survey.buckets.get(skill, ())), cells))
    return rows


def _attention(ctx: PageContext, survey: Overview) -> list[dict[str, Any]]:
    """One entry a skill, led by its gravest change."""
    entries: dict[str, dict[str, Any]] = {}
    for item in survey.regressions:
        indicator, stats = INDICATORS[item.metric], survey.current[item.skill]
        entry = entries.setdefault(
            item.skill,
            {"first": item, "changes": [], "passed_up": stats.passed_up * 2 > stats.faults > 0},
        )
        during = ctx.during(item.start_us, item.end_us)
        entry["changes"].append(
            {
                "label": COLUMNS[item.metric][0]
                if item.metric != "success_rate_excluding_business"
                else _("Success rate"),
                "before": indicator.format(item.before),
                "after": indicator.format(item.after),
                "link": ctx.scoped("calls", skill=item.skill, **during, **tiles.CALL_FILTERS[item.metric]),
            }
        )
    return list(entries.values())
