"""The histogram of a skill's durations, on a log scale, with p50 and p95 marked."""

import math
from collections.abc import Callable

from dashboards.common import charts
from skillops.core import formatting
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.rollups import latency
from skillops.telemetry.rollups.latency import Band

MIN_AXIS_SPAN = 0.5  # in powers of ten; without it, a single bar would fill the whole chart


def figure(stats: Stats, link: Callable[[Band], str]) -> charts.Figure:
    """The axis is linear and the positions are logarithms, since a log axis has no place for 0 ms."""
    bands = latency.bands(stats.histogram)
    extents = [(math.log10(band.above_ms), math.log10(band.up_to_ms)) for band in bands if band.up_to_ms]
    ticks = _ticks(extents[0][0], extents[-1][1]) if extents else {}
    zero_x = 0.0  # where the bar for 0 ms stands
    if not bands[0].up_to_ms:  # calls that took 0 ms get a separate bar, left of the others
        start, end = extents[0] if extents else (0, 0.02)
        zero_x = start - max(3 * (end - start), MIN_AXIS_SPAN / 5)
        extents.insert(0, (zero_x - (end - start) / 2, zero_x + (end - start) / 2))
        ticks = {zero_x: "0"} | {x: text for x, text in ticks.items() if x >= start}
    bars = {
        "type": "bar",
        "x": [(start + end) / 2 for start, end in extents],
        "width": [0.88 * (end - start) for start, end in extents],
        "y": [band.calls for band in bands],
        "marker": {"color": charts.PALE},
        "hovertext": [charts.escape_label(_describe(band)) for band in bands],
        "hovertemplate": "%{hovertext}<extra></extra>",
        "customdata": [link(band) for band in bands],
    }
    # Keyed by position, so that equal percentiles get one label.
    percentile_names = {
        math.log10(value) if value else zero_x: name
        for name, value in (("p95", stats.p95_ms), ("p50", stats.p50_ms))
    }
    xaxis = {
        "range": _padded_range(extents[0][0], extents[-1][1]),
        "tickvals": list(ticks),
        "ticktext": list(ticks.values()),
        "automargin": True,
        "zeroline": False,
        "ticklabelstandoff": 6,
    }
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": charts.ACCENT, "width": 1}}
    font = {"color": charts.ACCENT}
    label = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False, "font": font}
    layout = charts.layout(
        "count",
        xaxis=xaxis,
        hovermode="x",
        margin={"l": 8, "r": 8, "t": 20, "b": 8},
        shapes=[line | {"x0": x, "x1": x} for x in percentile_names],
        annotations=[
            label | {"x": x, "text": name, "xanchor": "left" if name == "p95" else "right"}
            for x, name in percentile_names.items()
        ],
    )
    return {"data": [bars], "layout": layout}


def _padded_range(low: float, high: float) -> tuple[float, float]:
    padding = max(MIN_AXIS_SPAN - (high - low), (high - low) / 12) / 2
    return low - padding, high + padding


def _ticks(low: float, high: float) -> dict[float, str]:
    low, high = _padded_range(low, high)
    multiples = (1, 2, 3, 5, 7) if high - low < 1 else (1, 2, 5) if high - low < 2.7 else (1,)
    powers = range(math.floor(low), math.ceil(high) + 1)
    values = [multiple * 10.0**power for power in powers for multiple in multiples]
    return {math.log10(ms): formatting.duration(ms) for ms in values if low <= math.log10(ms) <= high}


def _describe(band: Band) -> str:
    range_ends = dict.fromkeys(map(formatting.duration, (band.above_ms, band.up_to_ms)))
    return f"{' – '.join(range_ends)}: {formatting.count(band.calls)}"
