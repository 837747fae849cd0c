"""One skill over a period: how it fares, why it fails, where its time and money go, and its versions."""

import math
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _

from dashboards.common import filter_bar, release_markers, tiles
from dashboards.common.charts import Figure
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import NONE
from dashboards.skills import breakdowns, histogram
from dashboards.skills.breakdowns import Behind
from skillops.core import formatting
from skillops.core.times import DAY, HOUR
from skillops.storage.clickhouse import parallel
from skillops.telemetry import periods
from skillops.telemetry.queries import failed_calls, metrics
from skillops.telemetry.queries import timeline as skill_profile
from skillops.telemetry.queries.failed_calls import ErrorGroup, FailedCall
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.queries.timeline import Timeline
from skillops.telemetry.rollups.latency import Band
from skillops.telemetry.scope import Scope

BUCKETS = 60
GROUPS = 8
LATEST = 8
HELD_UP = 0.05  # the share of requests rescued, from which the page warns
CHARTS = {"calls": _("Calls"), "success_rate": _("Success rate"), "p95_ms": _("Latency")}
VERSION_COLUMNS = {
    "calls": (_("Calls"), formatting.count),
    "success_rate": (_("Success rate"), formatting.percent),
    "success_rate_excluding_business": (_("Excl. business"), formatting.percent),
    "fallback_rate": (_("Fallback"), formatting.percent),
    "handoff_rate": (_("Hand-offs"), formatting.percent),
    "p50_ms": ("p50", formatting.duration),
    "p95_ms": ("p95", formatting.duration),
    "avg_result_bytes": (_("Result size"), formatting.size),
    "cost_per_call_usd": (_("Cost per call"), formatting.dollars),
}
BEHIND = tiles.CALL_FILTERS | {
    "handoff_rate": {"next_action": "handoff"},
    "cost_per_call_usd": {"order": "costliest"},
}


@page("overview")
def skill(ctx: PageContext, name: str = "") -> HttpResponse:
    name = name or ctx.request.GET.get("id", "")
    if not name:
        return redirect(ctx.scoped("overview"))
    scope = ctx.scope.replace(skill=name)
    timeline = Timeline(scope, ctx.project.zone, BUCKETS)
    bar = parallel.start(filter_bar.build, ctx, skill=name)
    before = parallel.start(metrics.total, scope.previous, metrics.HEADLINE_COUNTS)
    groups = parallel.start(failed_calls.groups, scope, _most_groups(ctx))
    latest = parallel.start(failed_calls.latest, scope, LATEST)
    profile = skill_profile.skill_stats(timeline)
    now = profile.total
    frame = {"skill": name, "filters": bar.result()}
    if not now.calls:
        return ctx.render("skills/nothing.html", **frame, **_last_called(ctx, name))
    behind = partial(ctx.scoped, "calls", skill=name)
    return ctx.render(
        "skills/page.html",
        **frame,
        stats=now,
        tiles=tiles.build(ctx, now, before.result(), skill=name),
        charts=_charts(ctx, timeline, profile.buckets),
        histogram=now.timed and histogram.figure(now, partial(_band_link, behind)),
        outcomes=breakdowns.outcomes(now, behind),
        leans_on_fallbacks=(now.served_rate or 0) - (now.direct_rate or 0) >= HELD_UP,
        classes=breakdowns.classes(now, behind),
        time=breakdowns.time(now),
        version_columns=[label for label, _show in VERSION_COLUMNS.values()],
        versions=[_version(version, stats, behind) for version, stats in profile.versions.items()],
        **(_failures(ctx, scope, now, behind, groups.result(), latest.result()) if now.failed else {}),
    )


def _last_called(ctx: PageContext, name: str) -> dict[str, Any]:
    hour = metrics.last_hour_us(Scope(ctx.project.id, 0, periods.LATEST_US, skill=name))
    if hour is None:
        return {}
    week = ctx.during(max(0, hour + HOUR - 7 * DAY), hour + HOUR)
    return {"latest_us": hour, "latest": ctx.link("skill", name, **week)}


def _charts(ctx: PageContext, timeline: Timeline, buckets: list[Stats]) -> list[tuple[object, Figure]]:
    chart = partial(tiles.metric_chart, ctx, timeline, buckets, skill=timeline.scope.skill)
    changes = release_markers.for_timeline(ctx.project, timeline)
    return [
        (title, release_markers.add_to_figure(chart(metric), changes)) for metric, title in CHARTS.items()
    ]


def _band_link(behind: Behind, band: Band) -> str:
    # The explorer includes both ends, and a band only its upper one.
    least = band.above_ms and math.nextafter(band.above_ms, math.inf)
    return behind(min_ms=least, max_ms=band.up_to_ms)


def _version(version: str, stats: Stats, behind: Behind) -> dict[str, Any]:
    cells = [
        (show(getattr(stats, name)), behind(version=version or NONE, **BEHIND.get(name, {})))
        for name, (_label, show) in VERSION_COLUMNS.items()
    ]
    return {"version": version, "filter": version or NONE, "cells": cells}


def _most_groups(ctx: PageContext) -> int:
    return failed_calls.MAX_GROUPS if ctx.request.GET.get("all") else GROUPS


def _failures(
    ctx: PageContext,
    scope: Scope,
    now: Stats,
    behind: Behind,
    groups: list[ErrorGroup],
    latest: list[FailedCall],
) -> dict[str, Any]:
    def trace(call: FailedCall) -> str:
        return ctx.link("trace", call.trace_id, span=call.span_id)

    origins = failed_calls.origins(scope) if now.passed_up else []
    return {
        "groups": [
            (
                group,
                behind(error_class=group.error_class, error_group=group.error_group or NONE),
                group.example and trace(group.example),
            )
            for group in groups
        ],
        "ungrouped": now.failed - sum(group.failed for group in groups)
        if len(groups) == _most_groups(ctx)
        else 0,
        "origins": breakdowns.origins(ctx, now, origins, behind),
        "latest": [(call, trace(call)) for call in latest],
    }
