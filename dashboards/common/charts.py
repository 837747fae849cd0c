"""Plotly figures as plain data for charts.js. Plotly's own classes would take longer than the queries."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skillops.core import times
from skillops.telemetry.queries.indicators import UNITS
from skillops.telemetry.queries.timeline import Timeline

Figure = dict[str, Any]
# Makes the address that a point leads to, from its window and its series' query.
Linker = Callable[[int, int, Mapping[str, object]], str]

ACCENT, PALE, GREY = "#4f46e5", "#a5a8f3", "#9aa3b2"
GOOD, WARN, BAD = "#22a06b", "#e3a008", "#d6334a"
PALETTE = [ACCENT, "#0ea5b7", WARN, "#c052c9", GOOD, "#ef7b45", "#5b8def", GREY]
ERROR_CLASSES = {"system": BAD, "param": WARN, "permission": "#c052c9", "business": PALE, "unknown": GREY}
GRID = "#eceef3"
AXES: dict[str, dict[str, Any]] = {
    "count": {"tickformat": ",~r"},
    "rate": {"tickformat": ".3~%"},
    "ms": {"ticksuffix": " ms", "tickformat": ",~r"},
    "usd": {"tickprefix": "$", "tickformat": ",~r"},
    "bytes": {"ticksuffix": "B", "tickformat": "~s"},
}


@dataclass
class Series:
    name: object
    values: Sequence[float | None]  # None is a gap
    colour: str = ACCENT
    query: Mapping[str, object] = field(default_factory=dict)


def escape_label(text: object) -> str:
    """Plotly reads tags and entities in every label."""
    return html.escape(str(text), quote=False)


def wall_time(us: int, zone: Any) -> str:
    """Plotly knows no time zones, so it is given the project's clock."""
    return times.to_datetime(us, zone).strftime("%Y-%m-%d %H:%M:%S.%f").removesuffix(".000000")


def layout(unit: str, *, legend: bool = False, **more: Any) -> dict[str, Any]:
    return {
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hoverlabel": {"bgcolor": "#fff", "bordercolor": "#d3d8e2", "font": {"color": "#171c28"}},
        "dragmode": False,
        "yaxis": {
            **AXES[unit],
            "automargin": True,
            "gridcolor": GRID,
            "zerolinecolor": GRID,
            "rangemode": "tozero",
            "ticklabelstandoff": 6,
            "nticks": 6,
        },
        **more,
    }


def time_axis(start_us: int, end_us: int, zone: Any) -> dict[str, Any]:
    # Digits read the same in every language.
    stops = [
        ([None, 59_999], "%H:%M:%S"),
        ([60_000, 86_399_999], "%H:%M\n%m-%d"),
        ([86_400_000, None], "%m-%d"),
    ]
    return {
        "type": "date",
        "range": [wall_time(start_us, zone), wall_time(end_us, zone)],
        "automargin": True,
        "showgrid": False,
        "ticklabelstandoff": 6,
        "hoverformat": "%Y-%m-%d %H:%M",
        "tickformatstops": [{"dtickrange": steps, "value": pattern} for steps, pattern in stops],
    }


def over_time(
    timeline: Timeline, series: Sequence[Series], unit: str, link: Linker, *, bars: bool = False
) -> Figure:
    """Lines, or stacked bars. A bucket that the period covers only in part is dashed, or paler."""
    starts, step, zone = timeline.starts, timeline.step_us, timeline.zone
    x = [wall_time(start, zone) for start in starts]
    partial = [end - start < 0.95 * step for start, end in timeline.windows]
    data: list[dict[str, Any]] = []
    for one in series:
        shown = {
            "name": escape_label(one.name),
            "legendgroup": escape_label(one.name),
            "x": x,
            "y": one.values,
            "hovertext": [escape_label(UNITS[unit](value)) for value in one.values],
            "hovertemplate": "%{hovertext}",
            "customdata": [link(*window, one.query) for window in timeline.windows],
        }
        data += _bars(shown, one, partial) if bars else _lines(shown, one, partial)
    xaxis = time_axis(starts[0] - step // 2, starts[-1] + step // 2, zone)
    frame = layout(
        unit, legend=len(series) > 1, xaxis=xaxis, hovermode="x unified", barmode="stack", bargap=0.18
    )
    if unit == "rate" and any(value and value > 0.9 for one in series for value in one.values):
        # Near 100% the differences matter, and there is nothing above it.
        lowest = min(value for one in series for value in one.values if value is not None)
        frame["yaxis"]["range"] = [max(0, min(lowest - 0.01, 0.95)), 1 + (1.05 - lowest) / 50]
    return {"data": data, "layout": frame}


def _bars(shown: dict[str, Any], one: Series, partial: Sequence[bool]) -> list[dict[str, Any]]:
    marker = {"color": one.colour, "opacity": [0.45 if cut else 1 for cut in partial]}
    return [shown | {"type": "bar", "marker": marker}]


def _lines(shown: dict[str, Any], one: Series, partial: Sequence[bool]) -> list[dict[str, Any]]:
    line = {"color": one.colour, "width": 2}
    whole = [None if cut else value for cut, value in zip(partial, one.values, strict=True)]
    quiet = {"x": shown["x"], "mode": "lines", "hoverinfo": "skip", "legendgroup": shown["name"]}
    return [
        quiet | {"y": one.values, "line": line | {"dash": "dot", "width": 1.5}, "showlegend": False},
        quiet | {"y": whole, "line": line, "name": shown["name"]},
        # Markers keep a lone point between two gaps visible.
        shown | {"mode": "markers", "marker": {"color": one.colour, "size": 4}, "showlegend": False},
    ]
