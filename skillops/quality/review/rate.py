"""The mis-route rate, estimated from the random sample.

Verdicts on suspects give only a lower bound: suspects are picked for looking wrong, which would bias a rate.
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
    calls: int | None  # how many calls a router chose; None without a scan
    sample: int  # the sample's size
    judged: int  # how many sampled calls have a verdict
    wrong: int  # how many of the sample's verdicts are mis-routes
    confirmed: int  # all confirmed mis-routes, sampled or not
    at_least: float  # a lower bound of the rate: `confirmed` as a share of the week's choices
    rate: float | None = None
    low: float | None = None  # with `high`, the 95% interval of `rate`
    high: float | None = None

    @property
    def is_floor(self) -> bool:
        """Whether `at_least` is above the sample's own estimate, or above 0 while there is no estimate."""
        return self.at_least > (0 if self.rate is None else self.wrong / self.judged)


def wilson_interval(wrong: int, judged: int) -> tuple[float, float]:
    middle = (wrong + Z**2 / 2) / (judged + Z**2)
    margin = Z * math.sqrt(wrong * (judged - wrong) / judged + Z**2 / 4) / (judged + Z**2)
    return (middle - margin if wrong else 0.0), (middle + margin if wrong < judged else 1.0)


def estimate(project: Project, week: Week) -> Estimate:
    scan = scans.latest(project, week.start_us, week.end_us)
    active = verdicts.active(project, week)
    rows = list(active.values_list("trace_id", "span_id", "kind", "sampled"))
    is_wrong = {sample_key(trace, span): kind in MISROUTES for trace, span, kind, _sampled in rows}
    counted = {sample_key(trace, span) for trace, span, _kind, sampled in rows if sampled}
    sample = []  # the whole sample, expired calls included, in the order of review
    if scan:
        call_ids = scan.suspects.filter(sampled=True).values_list("trace_id", "span_id")
        sample = sorted({*scan.expired_sample, *(sample_key(*key) for key in call_ids)})
    # A sampled call that was judged as a suspect counts only once the review has passed its position. It is
    # likelier to be wrong, so counting it at once would overstate the rate, and omitting it would understate.
    furthest = max((index for index, key in enumerate(sample) if key in counted), default=0)
    reached = sample if all(key in is_wrong for key in sample) else sample[:furthest]
    counted.update(key for key in reached if key in is_wrong)
    judged, sampled_wrong = len(counted), sum(is_wrong[key] for key in counted)
    calls = scan.calls if scan else None
    confirmed, at_least = sum(is_wrong.values()), 0.0
    if confirmed and calls is not None:
        # The scan's count lacks the calls that should have been made, and any that were judged after it ran.
        missing_calls = active.filter(skill="", kind__in=MISROUTES).count()
        at_least = confirmed / max(calls + missing_calls, len(rows))
    figures = (week, calls, len(counted.union(sample)), judged, sampled_wrong, confirmed, at_least)
    if judged < MIN_JUDGED:
        return Estimate(*figures)
    rate_and_bounds = sampled_wrong / judged, *wilson_interval(sampled_wrong, judged)
    return Estimate(*figures, *(max(share, at_least) for share in rate_and_bounds))
