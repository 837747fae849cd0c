"""The tiles at the top of a page, and the chart that each one switches to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboards.common import charts, labels
from dashboards.common.charts import Figure, Series
from dashboards.common.pages import PageContext
from skillops.core import formatting
from skillops.telemetry.queries.indicators import INDICATORS, Indicator
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.queries.timeline import Timeline

METRICS = ("calls", "success_rate", "fallback_rate", "p95_ms", "total_cost_usd")
FELL_BACK = ["retry", "alternate", "lost"]
NOT_FAILED = ["success", "paused", "cancelled"]
# The explorer's filters for the calls behind a figure.
CALL_FILTERS: dict[str, dict[str, object]] = {
    "success_rate": {"status": "failed"},
    "success_rate_excluding_business": {"error_class": ["system", "param", "permission", "unknown"]},
    "fallback_rate": {"outcome": FELL_BACK},
    **{name: {"order": "slowest"} for name in ("avg_ms", "p50_ms", "p95_ms", "p99_ms")},
    **{name: {"order": "costliest"} for name in ("tokens", "total_cost_usd")},
}


@dataclass
class Tile:
    indicator: Indicator
    value: str
    change: str
    tone: str
    before: str
    note: str
    behind: str


def build(ctx: PageContext, now: Stats, before: Stats, **filters: object) -> list[Tile]:
    unpriced = ngettext(
        "%(number)s model call unpriced", "%(number)s model calls unpriced", now.unpriced_calls
    ) % {"number": formatting.count(now.unpriced_calls)}
    notes = {
        "calls": _("%s failed") % formatting.count(now.failed),
        "success_rate": _("%s without business failures")
        % formatting.percent(now.success_rate_excluding_business),
        "fallback_rate": _("%(rescued)s rescued, %(lost)s lost")
        % {"rescued": formatting.count(now.fallbacks - now.lost), "lost": formatting.count(now.lost)},
        "p95_ms": _("median %s") % formatting.duration(now.p50_ms),
        "total_cost_usd": unpriced if now.unpriced_calls else _("inside skills and routing"),
    }
    made = []
    for name in METRICS:
        indicator = INDICATORS[name]
        value, earlier = indicator.value_in(now), indicator.value_in(before) if before.calls else None
        behind = ctx.scoped("calls", **filters, **CALL_FILTERS.get(name, {}))
        change = describe_change(indicator, value, earlier)
        made.append(
            Tile(indicator, indicator.format(value), *change, indicator.format(earlier), notes[name], behind)
        )
    return made


def describe_change(indicator: Indicator, value: float | None, earlier: float | None) -> tuple[str, str]:
    """The change in words, and whether it is for the better."""
    if value is None or earlier is None or (indicator.unit != "rate" and not earlier):
        return "", ""
    size = 100 * (value - earlier if indicator.unit == "rate" else value / earlier - 1)
    if abs(size) < 0.05:
        return _("no change"), "muted"
    amount = (
        _("%.1f pt") % abs(size) if indicator.unit == "rate" else f"{abs(size):,.{int(abs(size) < 10)}f}%"
    )
    tone = "muted" if not indicator.polarity else "good" if size * indicator.polarity > 0 else "bad"
    return f"{'↑' if size > 0 else '↓'} {amount}", tone


def metric_chart(
    ctx: PageContext, timeline: Timeline, buckets: Sequence[Stats], metric: str, **filters: object
) -> Figure:
    def series(name: object, value: Callable[[Stats], float | None], colour: str, **query: object) -> Series:
        return Series(name, [value(bucket) if bucket.calls else None for bucket in buckets], colour, query)

    def line(name: str, colour: str) -> Series:
        return series(labels.LEGEND[name], INDICATORS[name].value_in, colour, **CALL_FILTERS.get(name, {}))

    def link(start_us: int, end_us: int, query: Mapping[str, object]) -> str:
        return ctx.scoped("calls", **ctx.during(start_us, end_us), **filters, **query)

    def share(count: Callable[[Stats], int]) -> Callable[[Stats], float | None]:
        return lambda stats: count(stats) / stats.first_attempts if stats.first_attempts else None

    match metric:
        case "success_rate":
            shown = [line("success_rate_excluding_business", charts.PALE), line(metric, charts.ACCENT)]
        case "fallback_rate":
            shown = [
                series(labels.OUTCOME["lost"], share(lambda s: s.lost), charts.BAD, outcome="lost"),
                series(
                    labels.OUTCOME["alternate"],
                    share(lambda s: s.rescued_by_alternate),
                    charts.WARN,
                    outcome="alternate",
                ),
                series(
                    labels.OUTCOME["retry"], share(lambda s: s.rescued_by_retry), charts.PALE, outcome="retry"
                ),
            ]
        case "p95_ms":
            shown = [
                line("p99_ms", charts.PALE),
                line(metric, charts.ACCENT),
                line("p50_ms", charts.PALETTE[1]),
            ]
        case "total_cost_usd":
            shown = [
                series(
                    labels.PURPOSE["routing"],
                    lambda s: s.routing_cost_usd,
                    charts.PALE,
                    order="costliest",
                    spent_on="routing",
                ),
                series(
                    labels.PURPOSE["inside"],
                    lambda s: s.cost_usd,
                    charts.ACCENT,
                    order="costliest",
                    spent_on="inside",
                ),
            ]
        case _:
            faults = CALL_FILTERS["success_rate_excluding_business"]
            shown = [
                series(_("Failed"), lambda s: s.faults, charts.BAD, **faults),
                series(
                    _("Business failure"), lambda s: s.failed_business, charts.WARN, error_class="business"
                ),
                series(_("Not failed"), lambda s: s.calls - s.failed, charts.PALE, status=NOT_FAILED),
            ]
    bars = metric not in ("success_rate", "p95_ms")
    return charts.over_time(timeline, shown, INDICATORS[metric].unit, link, bars=bars)
