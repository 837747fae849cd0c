"""Latency histograms. Each bin is 3% wider than the last, so a percentile is within 1.5% of the truth.

A histogram maps a bin's number to a count. Unlike percentiles, histograms can be added up exactly.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

GROWTH = 1.03  # the ratio of each bin's upper bound to the previous bin's
ZERO_BIN = -1000  # the bin of calls that took no time


def bin_sql(milliseconds: str) -> str:
    return f"toInt16(greatest(ceil(log({milliseconds} + 1e-300) / log({GROWTH})), {ZERO_BIN}))"


def middle(bin_: int) -> float:
    """The duration in milliseconds that represents a bin."""
    return 0 if bin_ == ZERO_BIN else 2 * GROWTH**bin_ / (GROWTH + 1)


def nearest_rank(percent: int, count: int) -> int:
    """The rank, from 1, of the first sorted value that has `percent` of the values at or below it."""
    return max(1, math.ceil(percent * count / 100))


def at_rank(histogram: Mapping[int, int], rank: int) -> float:
    """The duration at that rank, from 1, among the sorted durations."""
    bins = sorted(histogram)
    cumulative = list(accumulate(histogram[bin_] for bin_ in bins))
    return middle(bins[bisect_left(cumulative, rank)])


class Band(NamedTuple):
    """The calls that took more than `above_ms`, up to `up_to_ms`. Those that took no time have 0 for both."""

    above_ms: float
    up_to_ms: float
    calls: int


def bands(histogram: Mapping[int, int], max_bands: int = 40) -> list[Band]:
    """Join whole bins into about `max_bands` bands of equal width on a log scale."""
    zero_band = [Band(0, 0, histogram[ZERO_BIN])] if histogram.get(ZERO_BIN) else []
    bins = sorted(histogram.keys() - {ZERO_BIN})
    if not bins:
        return zero_band
    base_bin, width = bins[0] - 1, (bins[-1] - bins[0]) // max_bands + 1
    counts: Counter[int] = Counter()
    for bin_ in bins:
        counts[(bin_ - bins[0]) // width] += histogram[bin_]
    return zero_band + [
        Band(GROWTH ** (base_bin + index * width), GROWTH ** (base_bin + (index + 1) * width), counts[index])
        for index in range(max(counts) + 1)
    ]
