"""Durations as counts in bins that each grow by 3%. They add up exactly, and a percentile is within 1.5%."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate

GROWTH = 1.03
ZERO_BIN = -1000


def bin_sql(milliseconds: str) -> str:
    return f"toInt16(greatest(ceil(log({milliseconds} + 1e-300) / log({GROWTH})), {ZERO_BIN}))"


def middle(bin_: int) -> float:
    return 0 if bin_ == ZERO_BIN else 2 * GROWTH**bin_ / (GROWTH + 1)


def percentile(histogram: Mapping[int, int], percent: int) -> float | None:
    """The value at index floor(q·(n−1)) of the sorted durations."""
    if not histogram:
        return None
    bins = sorted(histogram)
    reached = list(accumulate(histogram[bin_] for bin_ in bins))
    return middle(bins[bisect_right(reached, percent * (reached[-1] - 1) // 100)])
