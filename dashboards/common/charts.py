"""Plotly figures for charts.js, as plain dicts: Plotly's own classes take longer than the queries do."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skillops.core import times
from skillops.telemetry.queries.indicators import UNITS
from skillops.telemetry.queries.timeline import Timeline

Figure = dict[str, Any]
# Builds the link of a point, from its bucket's start and end and its series' `query`.
PointLink = Callable[[int, int, Mapping[str, object]], str]

ACCENT, PALE, GREY, TEAL, PURPLE = "#4f46e5", "#a5a8f3", "#9aa3b2", "#0ea5b7", "#c052c9"
GOOD, WARN, BAD = "#22a06b", "#e3a008", "#d6334a"
PALETTE = [ACCENT, TEAL, WARN, PURPLE, GOOD, "#ef7b45", "#5b8def", GREY]
ERROR_CLASS_COLOURS = {"system": BAD, "param": WARN, "permission": PURPLE, "business": PALE, "unknown": GREY}
GRID_COLOUR = "#eceef3"
AXIS_FORMATS: dict[str, dict[str, Any]] = {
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
    query: Mapping[str, object] = field(default_factory=dict)  # the filters that its points link to


def escape_label(text: object) -> str:
    """Escape text for Plotly, which interprets HTML tags and entities in every label."""
    return html.escape(str(text), quote=False)


def wall_time(us: int, zone: Any) -> str:
    """Local time without an offset, because Plotly does not support time zones."""
    return times.to_datetime(us, zone).strftime("%Y-%m-%d %H:%M:%S.%f").removesuffix(".000000")


def layout(unit: str, *, legend: bool = False, **overrides: Any) -> dict[str, Any]:
    return {
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hoverlabel": {"bgcolor": "#fff", "bordercolor": "#d3d8e2", "font": {"color": "#171c28"}},
        "dragmode": False,
        "yaxis": {
            **AXIS_FORMATS[unit],
            "automargin": True,
            "gridcolor": GRID_COLOUR,
            "zerolinecolor": GRID_COLOUR,
            "rangemode": "tozero",
            "ticklabelstandoff": 6,
            "nticks": 6,
        },
        **overrides,
    }


def time_axis(start_us: int, end_us: int, zone: Any) -> dict[str, Any]:
    # Dates are all digits, so that they need no translation.
    tick_formats = [  # by the range of milliseconds between two ticks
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
        "tickformatstops": [{"dtickrange": steps, "value": pattern} for steps, pattern in tick_formats],
    }


def over_time(
    timeline: Timeline, series: Sequence[Series], unit: str, link: PointLink, *, bars: bool = False
) -> Figure:
    """Lines or stacked bars. A bucket that the period covers only in part gets a dotted line or paler bar."""
    starts, step, zone = timeline.starts, timeline.step_us, timeline.zone
    x = [wall_time(start, zone) for start in starts]
    is_partial = [end - start < 0.95 * step for start, end in timeline.windows]
    data: list[dict[str, Any]] = []
    for one_series in series:
        trace = {  # Plotly's word for one drawn series
            "name": escape_label(one_series.name),
            "legendgroup": escape_label(one_series.name),
            "x": x,
            "y": one_series.values,
            "hovertext": [escape_label(UNITS[unit](value)) for value in one_series.values],
            "hovertemplate": "%{hovertext}",
            "customdata": [link(*window, one_series.query) for window in timeline.windows],
        }
        data += (_bars if bars else _lines)(trace, one_series, is_partial)
    xaxis = time_axis(starts[0] - step // 2, starts[-1] + step // 2, zone)
    figure_layout = layout(
        unit, legend=len(series) > 1, xaxis=xaxis, hovermode="x unified", barmode="stack", bargap=0.18
    )
    values = [value for one_series in series for value in one_series.values if value is not None]
    if unit == "rate" and any(value > 0.9 for value in values):
        # For rates near 100%, zoom in so that small differences show, and end the axis just above 100%.
        figure_layout["yaxis"]["range"] = [
            max(0, min(min(values) - 0.01, 0.95)),
            1 + (1.05 - min(values)) / 50,
        ]
    return {"data": data, "layout": figure_layout}


def _bars(trace: dict[str, Any], series: Series, is_partial: Sequence[bool]) -> list[dict[str, Any]]:
    marker = {"color": series.colour, "opacity": [0.45 if partial else 1 for partial in is_partial]}
    return [trace | {"type": "bar", "marker": marker}]


def _lines(trace: dict[str, Any], series: Series, is_partial: Sequence[bool]) -> list[dict[str, Any]]:
    line = {"color": series.colour, "width": 2}
    solid_y = [None if partial else value for partial, value in zip(is_partial, series.values, strict=True)]
    line_trace = {"x": trace["x"], "mode": "lines", "hoverinfo": "skip", "legendgroup": trace["name"]}
    return [
        line_trace | {"y": series.values, "line": line | {"dash": "dot", "width": 1.5}, "showlegend": False},
        line_trace | {"y": solid_y, "line": line, "name": trace["name"]},
        # Markers keep a lone point between two gaps visible.
        trace | {"mode": "markers", "marker": {"color": series.colour, "size": 4}, "showlegend": False},
    ]
