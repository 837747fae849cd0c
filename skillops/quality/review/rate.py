"""The mis-route rate, estimated from the random sample.

Suspects are judged because they look wrong, so their verdicts would bias it. They only set a lower bound.
"""

import math
from dataclasses import dataclass

from skillops.accounts.models import Project
from skillops.quality.review import verdicts
from skillops.quality.review.models import MISROUTES
from skillops.quality.suspects import scans
from skillops.quality.suspects.models import sample_key
from skillops.quality.suspects.weeks import Week

MIN_JUDGED = 20  # with fewer, the interval is too wide to act on
Z = 1.959964  # for a 95% interval


@dataclass(frozen=True)
class Estimate:
    week: Week
    calls: int | None  # chosen by a router; unknown without a scan
    sample: int  # the sample's size
    judged: int  # of the sample
    wrong: int  # of those judged
    confirmed: int  # all confirmed mis-routes, sampled or not
    at_least: float  # the share of the week's choices that those make up
    rate: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def is_floor(self) -> bool:
        """Whether `at_least` is above the sample's own estimate, or above 0 while there is no estimate."""
        return self.at_least > (0 if self.rate is None else self.wrong / self.judged)


def wilson_interval(wrong: int, judged: int) -> tuple[float, float]:
    middle = (wrong + Z**2 / 2) / (judged + Z**2)
    half = Z * math.sqrt(wrong * (judged - wrong) / judged + Z**2 / 4) / (judged + Z**2)
    return (middle - half if wrong else 0.0), (middle + half if wrong < judged else 1.0)


def estimate(project: Project, week: Week) -> Estimate:
    scan = scans.latest(project, week.start_us, week.end_us)
    active = verdicts.active(project, week)
    rows = list(active.values_list("trace_id", "span_id", "kind", "sampled"))
    wrong = {sample_key(trace, span): kind in MISROUTES for trace, span, kind, _sampled in rows}
    counted = {sample_key(trace, span) for trace, span, _kind, sampled in rows if sampled}
    drawn = []  # the whole sample, expired calls included, in the order of review
    if scan:
        stored = scan.suspects.filter(sampled=True).values_list("trace_id", "span_id")
        drawn = sorted({*scan.expired_sample, *(sample_key(*call) for call in stored)})
    # A sampled call that was judged as a suspect is likelier to be wrong. Counting it at once would raise
    # the rate, and never counting it would lower it, so it counts once the review has passed its position.
    furthest = max((index for index, call in enumerate(drawn) if call in counted), default=0)
    passed = drawn if all(call in wrong for call in drawn) else drawn[:furthest]
    counted.update(call for call in passed if call in wrong)
    judged, sampled_wrong = len(counted), sum(wrong[call] for call in counted)
    calls = scan.calls if scan else None
    confirmed, at_least = sum(wrong.values()), 0.0
    if confirmed and calls is not None:
        # The scan's count lacks the calls that should have been made, and any that were judged after it ran.
        missed = active.filter(skill="", kind__in=MISROUTES).count()
        at_least = confirmed / max(calls + missed, len(rows))
    figures = (week, calls, len(counted.union(drawn)), judged, sampled_wrong, confirmed, at_least)
    if judged < MIN_JUDGED:
        return Estimate(*figures)
    rate_and_bounds = sampled_wrong / judged, *wilson_interval(sampled_wrong, judged)
    return Estimate(*figures, *(max(share, at_least) for share in rate_and_bounds))
