"""Formats numbers for pages and messages. An unknown number is shown as a dash, never as zero."""

from collections.abc import Callable
from functools import wraps

UNKNOWN = "–"


def _dash_if_unknown(format_value: Callable[[float], str]) -> Callable[[float | None], str]:
    # A template passes "" for a variable that it cannot find.
    return wraps(format_value)(lambda value: UNKNOWN if value in (None, "") else format_value(value))


@_dash_if_unknown
def count(value: float) -> str:
    return f"{value:,.0f}"


@_dash_if_unknown
def compact(value: float) -> str:
    for unit_size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= unit_size * 0.9995 and value >= 10_000:  # 999,500 rounds up to "1M"
            return f"{value / unit_size:.3g}{suffix}" if value < 1e12 else f"{value / unit_size:,.0f}{suffix}"
    return f"{value:,.0f}"


@_dash_if_unknown
def percent(value: float) -> str:
    """Never rounds to 0% or 100%, so that a single failure stays visible."""
    if value in (0, 1):
        return f"{value:.0%}"
    if 0 < value < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}"


@_dash_if_unknown
def duration(ms: float) -> str:
    if ms < 9.95:
        return f"{round(ms, 2):.2g} ms"
    if ms < 999.5:
        return f"{ms:.0f} ms"
    for unit_ms, unit, max_units in ((1000, "s", 120), (60_000, "min", 120), (3_600_000, "h", 48)):
        if ms / unit_ms < max_units:
            return f"{ms / unit_ms:.3g} {unit}"
    return f"{ms / 86_400_000:,.1f} d"


@_dash_if_unknown
def dollars(value: float) -> str:
    if value == 0:
        return "$0"
    if value < 0.000001:
        return "<$0.000001"
    digits = 2 if value >= 1 else 3 if value >= 0.01 else 4 if value >= 0.001 else 6
    return f"${value:,.{digits}f}"


@_dash_if_unknown
def size(value: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:,.1f} TB"
