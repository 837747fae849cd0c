"""Likelihood ratios for "the candidate fails more".

While it does not, the chance that one ever reaches 1/a is at most a, however often it is looked at
(Ville's inequality). Counts may be fractions: an outcome between 0 and 1 varies less than one at either end.
"""

from collections.abc import Sequence
from math import exp, log, sqrt

# How many times as often the candidate might fail. Each is tried, and the ratios are averaged.
FACTORS = (1.5, 3, 6, 12)
# No amount of data proves a rise much smaller than the first factor. Where a small rise matters, because the
# rate is high to begin with or already scaled by a limit, a smaller one is tried too.
FINE_FACTORS = (1.1, *FACTORS)
# The same for a limit, as odds, which can go on growing where a rate would pass 1.
ODDS = (2, 4, 16, 64)
MAX_LOG = 700


def against_stable(strata: Sequence[tuple[float, float, float]], factors: Sequence[float]) -> float:
    """Each stratum is the candidate's share of its users, the candidate's failures, and all its failures.

    Between equal versions a failure falls to the candidate as often as its share says, outage or not.
    """
    own = sum(failed for _share, failed, _both in strata)
    return _mean_ratio(
        [
            own * log(factor) - sum([both * log(1 + share * (factor - 1)) for share, _own, both in strata])
            for factor in factors
        ]
    )


def against_limit(users: float, failed: float, limit: float) -> float:
    return _mean_ratio([failed * log(odds) - users * log(1 + limit * (odds - 1)) for odds in ODDS])


def upper_bound(users: float, failed: float) -> float:
    """Wilson's, at two standard errors."""
    return (failed + 2 + 2 * sqrt(max(failed * (1 - failed / users), 0) + 1)) / (users + 4)


def _mean_ratio(logs: Sequence[float]) -> float:
    return sum(exp(min(one, MAX_LOG)) for one in logs) / len(logs)
