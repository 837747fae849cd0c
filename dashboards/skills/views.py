"""A skill's page: its metrics, failures, latency, cost and versions over a period."""

import math
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _
from rest_framework import serializers

from dashboards.common import filter_bar, labels, release_markers, tiles
from dashboards.common.charts import Figure
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import NONE, Text
from dashboards.skills import breakdowns, histogram
from dashboards.skills.breakdowns import CallsLink
from skillops.storage.clickhouse import parallel
from skillops.telemetry import periods
from skillops.telemetry.queries import costs, failed_calls, metrics
from skillops.telemetry.queries.failed_calls import ErrorGroup, FailedCall
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.queries.timeline import Timeline, skill_stats
from skillops.telemetry.rollups.latency import Band
from skillops.telemetry.scope import Scope

MAX_BUCKETS = 60
DEFAULT_ERROR_GROUPS = 8
MAX_LATEST_FAILURES = 8
RESCUED_SHARE_WARNING = 0.05  # the page warns when fallbacks rescue at least this share of requests
CHARTS = {"calls": _("Calls"), "success_rate": _("Success rate"), "p95_ms": _("Latency")}
VERSION_COLUMNS = (
    *("calls", "success_rate", "success_rate_excluding_business", "fallback_rate", "handoff_rate"),
    *("p50_ms", "p95_ms", "avg_result_bytes", "cost_per_call_usd"),
)

# The fields that get a table if the skill's calls differ in them: its title, heading and name for no value.
SPLITS = {
    "agent": (_("By agent"), _("Agent"), _("No agent")),
    "server": (_("By server"), _("Server"), _("No server")),
    "trigger": (_("By trigger"), _("Trigger"), _("Not sent")),
}
MAX_SPLIT_ROWS = 20


class SkillPageQuery(serializers.Serializer):
    id = Text("The skill's name, if it cannot be part of the path.")
    all = Text("Set to show more error groups.")


@page("overview")
def skill(ctx: PageContext, name: str = "") -> HttpResponse:
    query = ctx.query(SkillPageQuery)
    name = name or query["id"]
    if not name:
        return redirect(ctx.scoped("overview"))
    scope = ctx.scope.replace(skill=name)
    timeline = Timeline(scope, ctx.project.zone, MAX_BUCKETS)
    filters_future = parallel.start(filter_bar.build, ctx, skill=name)
    previous_future = parallel.start(metrics.total, scope.previous, metrics.HEADLINE_COUNTS)
    max_groups = failed_calls.MAX_GROUPS if query["all"] else DEFAULT_ERROR_GROUPS
    groups_future = parallel.start(failed_calls.groups, scope, max_groups)
    failures_future = parallel.start(failed_calls.latest, scope, MAX_LATEST_FAILURES)
    splits_future = parallel.start(metrics.splits, scope, list(SPLITS))
    spending_future = parallel.start(costs.total, scope)
    period_stats = skill_stats(timeline)
    total, by_version = period_stats.total, period_stats.versions
    heading_context: dict[str, Any] = {"skill": name, "filters": filters_future.result()}
    if not total.calls:
        return ctx.render("skills/no_calls.html", **heading_context, **_last_called_context(ctx, name))
    calls_link = partial(ctx.scoped, "calls", skill=name)
    failure_context = {}
    if total.failed:
        groups, latest_failures = groups_future.result(), failures_future.result()
        failure_context = _failure_context(ctx, scope, total, groups, max_groups, latest_failures)
    return ctx.render(
        "skills/page.html",
        **heading_context,
        stats=total,
        tiles=tiles.build(ctx, total, previous_future.result(), skill=name),
        charts=_charts(ctx, timeline, period_stats.buckets),
        histogram=total.timed and histogram.figure(total, partial(_band_link, calls_link)),
        outcomes=breakdowns.outcomes(total, calls_link),
        # `served_rate` is the success rate with fallbacks, and `direct_rate` without them.
        relies_on_fallbacks=(total.served_rate or 0) - (total.direct_rate or 0) >= RESCUED_SHARE_WARNING,
        error_classes=breakdowns.error_classes(total, calls_link),
        time_parts=breakdowns.time_spent(total),
        version_columns=[tiles.COLUMNS[column][0] for column in VERSION_COLUMNS],
        versions=[_version_row(version, stats, calls_link) for version, stats in by_version.items()],
        splits=[_split_table(ctx, name, *split) for split in splits_future.result().items()],
        uncertain_calls=metrics.whole_model_calls(spending_future.result().total.uncertain),
        **failure_context,
    )


def _last_called_context(ctx: PageContext, name: str) -> dict[str, Any]:
    hour_us = metrics.last_hour_us(Scope(ctx.project.id, 0, periods.LATEST_US, skill=name))
    if hour_us is None:
        return {}
    link = ctx.link("skill", name, **ctx.week_ending(hour_us))
    return {"latest_hour_us": hour_us, "latest_week_link": link}


def _charts(ctx: PageContext, timeline: Timeline, buckets: list[Stats]) -> list[tuple[object, Figure]]:
    chart = partial(tiles.metric_chart, ctx, timeline, buckets, skill=timeline.scope.skill)
    markers = release_markers.for_timeline(ctx.project, timeline)
    return [(title, release_markers.add_to_figure(chart(name), markers)) for name, title in CHARTS.items()]


def _band_link(calls_link: CallsLink, band: Band) -> str:
    # The Calls page includes both ends of a range, but a band excludes its lower end.
    min_ms = band.above_ms and math.nextafter(band.above_ms, math.inf)
    return calls_link(min_ms=min_ms, max_ms=band.up_to_ms)


def _version_row(version: str, stats: Stats, calls_link: CallsLink) -> dict[str, Any]:
    cells = tiles.linked_cells(VERSION_COLUMNS, stats, partial(calls_link, version=version or NONE))
    return {"version": version, "filter_value": version or NONE, "cells": cells}


def _split_table(ctx: PageContext, name: str, field: str, by_value: dict[str, Stats]) -> dict[str, Any]:
    calls_link = partial(ctx.scoped, "calls", skill=name)
    title, heading, no_value = SPLITS[field]
    rows: list[tuple[object, str, object]] = []
    for value, stats in list(by_value.items())[:MAX_SPLIT_ROWS]:
        query = {field: value or NONE}
        cells = tiles.linked_cells(VERSION_COLUMNS, stats, partial(calls_link, **query))
        if field == "trigger":  # only the Calls page has this filter
            rows.append((labels.TRIGGER.get(value, no_value), calls_link(**query), cells))
        else:
            rows.append((value or no_value, ctx.scoped("skill", name, **query), cells))
    unlisted_count = len(by_value) - len(rows)
    return {
        "field": field,
        "title": title,
        "heading": heading,
        "rows": rows,
        "unlisted_count": unlisted_count,
    }


def _failure_context(
    ctx: PageContext,
    scope: Scope,
    total: Stats,
    groups: list[ErrorGroup],
    max_groups: int,
    latest_failures: list[FailedCall],
) -> dict[str, Any]:
    calls_link = partial(ctx.scoped, "calls", skill=scope.skill)
    origins = failed_calls.origins(scope) if total.passed_up else []
    unlisted_count = total.failed - sum(group.failed for group in groups)
    return {
        "error_groups": [
            (
                group,
                calls_link(error_class=group.error_class, error_group=group.error_group or NONE),
                group.example and ctx.call_link(group.example),
            )
            for group in groups
        ],
        "unlisted_count": unlisted_count if len(groups) == max_groups else 0,
        "origins": breakdowns.origins(ctx, total, origins, calls_link),
        "latest_failures": [(call, ctx.call_link(call)) for call in latest_failures],
    }
