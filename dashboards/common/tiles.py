"""Metrics as pages show them: the tiles at the top, each tile's chart, and the columns of tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from dashboards.common import charts, labels
from dashboards.common.charts import Figure, Series
from dashboards.common.pages import PageContext
from skillops.core import formatting
from skillops.telemetry.queries.indicators import INDICATORS, Indicator
from skillops.telemetry.queries.metrics import Stats, ratio
from skillops.telemetry.queries.timeline import Timeline

METRICS = ("calls", "success_rate", "fallback_rate", "p95_ms", "total_cost_usd")
FALLBACK_OUTCOMES = ["retry", "alternate", "lost"]
NOT_FAILED = ["success", "paused", "cancelled"]
# For each metric, the filters with which the Calls page lists the calls that explain it.
CALL_FILTERS: dict[str, dict[str, object]] = {
    "success_rate": {"status": "failed"},
    "success_rate_excluding_business": {"error_class": ["system", "param", "permission", "unknown"]},
    "fallback_rate": {"outcome": FALLBACK_OUTCOMES},
    **{name: {"order": "slowest"} for name in ("avg_ms", "p50_ms", "p95_ms", "p99_ms")},
    **{name: {"order": "costliest"} for name in ("tokens", "total_cost_usd", "cost_per_call_usd")},
    "handoff_rate": {"next_action": "handoff"},
}
# The heading and formatter of each metric in a table.
COLUMNS: dict[str, tuple[Any, Callable[[Any], str]]] = {
    "calls": (gettext_lazy("Calls"), formatting.count),
    "success_rate": (gettext_lazy("Success rate"), formatting.percent),
    "success_rate_excluding_business": (gettext_lazy("Excl. business"), formatting.percent),
    "fallback_rate": (gettext_lazy("Fallback"), formatting.percent),
    "handoff_rate": (gettext_lazy("Hand-offs"), formatting.percent),
    "avg_ms": (gettext_lazy("Average"), formatting.duration),
    "p50_ms": ("p50", formatting.duration),
    "p95_ms": ("p95", formatting.duration),
    "p99_ms": ("p99", formatting.duration),
    "tokens": (gettext_lazy("Tokens"), formatting.compact),
    "avg_result_bytes": (gettext_lazy("Result size"), formatting.size),
    "total_cost_usd": (gettext_lazy("Cost"), formatting.dollars),
    "cost_per_call_usd": (gettext_lazy("Cost per call"), formatting.dollars),
}


@dataclass
class Tile:
    indicator: Indicator  # the metric's definition
    value: str
    change: str  # such as "↑ 12%"
    tone: str  # the CSS class of `change`: good, bad or muted
    previous_value: str  # the value in the previous period
    note: str  # the small line under the value
    calls_link: str


def build(ctx: PageContext, current: Stats, previous: Stats, **filters: object) -> list[Tile]:
    unpriced_note = ngettext(
        "%(number)s model call unpriced", "%(number)s model calls unpriced", current.unpriced_calls
    ) % {"number": formatting.count(current.unpriced_calls)}
    rescued, lost = formatting.count(current.fallbacks - current.lost), formatting.count(current.lost)
    notes = {
        "calls": _("%s failed") % formatting.count(current.failed),
        "success_rate": _("%s without business failures")
        % formatting.percent(current.success_rate_excluding_business),
        "fallback_rate": _("%(rescued)s rescued, %(lost)s lost") % {"rescued": rescued, "lost": lost},
        "p95_ms": _("median %s") % formatting.duration(current.p50_ms),
        "total_cost_usd": unpriced_note if current.unpriced_calls else _("inside skills and routing"),
    }
    tiles = []
    for name in METRICS:
        indicator = INDICATORS[name]
        value = indicator.value_in(current)
        previous_value = indicator.value_in(previous) if previous.calls else None
        text, previous_text = indicator.format(value), indicator.format(previous_value)
        change, tone = describe_change(indicator, value, previous_value)
        calls_link = ctx.scoped("calls", **filters, **CALL_FILTERS.get(name, {}))
        tiles.append(Tile(indicator, text, change, tone, previous_text, notes[name], calls_link))
    return tiles


def sort_orders(columns: Sequence[str]) -> list[str]:
    return [direction + name for name in ("skill", *columns) for direction in ("", "-")]


def rank_skills(skills: Mapping[str, Stats | None], sort: str) -> list[str]:
    """Sort by a column, descending if it starts with "-". Skills without a value always come last."""
    name, descending = sort.removeprefix("-"), sort.startswith("-")
    if name == "skill":
        return sorted(skills, key=str.casefold, reverse=descending)
    values: dict[str, Any] = {skill: getattr(skills[skill], name, None) for skill in sorted(skills)}
    with_value = [skill for skill, value in values.items() if value is not None]
    without_value = [skill for skill, value in values.items() if value is None]
    return sorted(with_value, key=values.__getitem__, reverse=descending) + without_value


def format_column(name: str, stats: Stats) -> str:
    _heading, formatter = COLUMNS[name]
    return formatter(getattr(stats, name))


def linked_cells(columns: Sequence[str], stats: Stats, link: Callable[..., str]) -> list[tuple[str, str]]:
    """Each column's text, and the `link` to the calls that explain it."""
    return [(format_column(name, stats), link(**CALL_FILTERS.get(name, {}))) for name in columns]


def describe_change(indicator: Indicator, value: float | None, previous: float | None) -> tuple[str, str]:
    """The change as text, such as "↑ 12%", and its CSS class: good, bad or muted."""
    if value is None or previous is None or (indicator.unit != "rate" and not previous):
        return "", ""
    change = 100 * (value - previous if indicator.unit == "rate" else value / previous - 1)
    if abs(change) < 0.05:
        return _("no change"), "muted"
    decimals = 1 if abs(change) < 10 else 0
    amount = _("%.1f pt") % abs(change) if indicator.unit == "rate" else f"{abs(change):,.{decimals}f}%"
    # `polarity` is 1 if higher is better, -1 if lower is better, and 0 if neither is.
    tone = "muted" if not indicator.polarity else "good" if change * indicator.polarity > 0 else "bad"
    return f"{'↑' if change > 0 else '↓'} {amount}", tone


def metric_chart(
    ctx: PageContext, timeline: Timeline, buckets: Sequence[Stats], metric: str, **filters: object
) -> Figure:
    """The chart of one of `METRICS` over time. Each point links to its calls, narrowed by `filters`."""

    def series(name: object, value: Callable[[Stats], float | None], colour: str, **query: object) -> Series:
        return Series(name, [value(bucket) if bucket.calls else None for bucket in buckets], colour, query)

    def line(name: str, colour: str) -> Series:
        return series(labels.LEGEND[name], INDICATORS[name].value_in, colour, **CALL_FILTERS.get(name, {}))

    def outcome_share(outcome: str, count: Callable[[Stats], int], colour: str) -> Series:
        label = labels.OUTCOME[outcome]
        return series(label, lambda s: ratio(count(s), s.first_attempts), colour, outcome=outcome)

    def cost(purpose: str, value: Callable[[Stats], float | None], colour: str) -> Series:
        return series(labels.PURPOSE[purpose], value, colour, order="costliest", spent_on=purpose)

    def link(start_us: int, end_us: int, query: Mapping[str, object]) -> str:
        return ctx.scoped("calls", **ctx.during(start_us, end_us), **filters, **query)

    match metric:
        case "success_rate":
            plots = [line("success_rate_excluding_business", charts.PALE), line(metric, charts.ACCENT)]
        case "fallback_rate":
            plots = [
                outcome_share("lost", lambda s: s.lost, charts.BAD),
                outcome_share("alternate", lambda s: s.rescued_by_alternate, charts.WARN),
                outcome_share("retry", lambda s: s.rescued_by_retry, charts.PALE),
            ]
        case "p95_ms":
            plots = [line("p99_ms", charts.PALE), line(metric, charts.ACCENT), line("p50_ms", charts.TEAL)]
        case "total_cost_usd":
            plots = [
                cost("routing", lambda s: s.routing_cost_usd, charts.PALE),
                cost("inside", lambda s: s.cost_usd, charts.ACCENT),
            ]
        case _:
            fault_filter = CALL_FILTERS["success_rate_excluding_business"]
            plots = [
                series(_("Faults"), lambda s: s.faults, charts.BAD, **fault_filter),
                series(
                    _("Business failure"), lambda s: s.failed_business, charts.WARN, error_class="business"
                ),
                series(_("Not failed"), lambda s: s.calls - s.failed, charts.PALE, status=NOT_FAILED),
            ]
    bars = metric not in ("success_rate", "p95_ms")
    return charts.over_time(timeline, plots, INDICATORS[metric].unit, link, bars=bars)
