"""Likelihood ratios for the hypothesis that the candidate fails more often.

If it does not, the chance that a ratio ever reaches 1/a is at most a, however often it is checked (Ville's
inequality). Counts may be fractions: an outcome between 0 and 1 varies less than one at either end.
"""

from collections.abc import Sequence
from math import exp, log, sqrt

# The alternative hypotheses: how many times as often the candidate fails. Their ratios are averaged.
FACTORS = (1.5, 3, 6, 12)
# No amount of data proves a rise much smaller than the first factor. Where a small rise matters, because the
# rate is high to begin with or already scaled by a limit, a smaller one is tried too.
FINE_FACTORS = (1.1, *FACTORS)
# The alternatives against a fixed limit. They multiply the odds, since a multiplied rate could pass 1.
ODDS = (2, 4, 16, 64)
MAX_LOG = 700


def against_stable(strata: Sequence[tuple[float, float, float]], factors: Sequence[float]) -> float:
    """The ratio from strata of (the candidate's share of users, its failures, both versions' failures).

    If the versions are equal, a failure is the candidate's as often as its share says, even during an outage.
    """
    candidate_failed = sum(failed for _share, failed, _all_failed in strata)
    log_ratios = []
    for factor in factors:
        expected = sum([all_failed * log(1 + share * (factor - 1)) for share, _failed, all_failed in strata])
        log_ratios.append(candidate_failed * log(factor) - expected)
    return _mean_ratio(log_ratios)


def against_limit(users: float, failed: float, limit: float) -> float:
    """The ratio for a failure rate above `limit`."""
    return _mean_ratio([failed * log(odds) - users * log(1 + limit * (odds - 1)) for odds in ODDS])


def upper_bound(users: float, failed: float) -> float:
    """The upper end of the Wilson interval for the failure rate, at two standard errors."""
    return (failed + 2 + 2 * sqrt(max(failed * (1 - failed / users), 0) + 1)) / (users + 4)


def _mean_ratio(log_ratios: Sequence[float]) -> float:
    return sum(exp(min(log_ratio, MAX_LOG)) for log_ratio in log_ratios) / len(log_ratios)
