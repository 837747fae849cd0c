"""Whether confirmed mis-routes show that the candidate is worse. This reads no database.

Every router makes mistakes, and reviewers find more of them wherever they look more. So the candidate must
have more than its share, and that must not come from more of its calls having been judged.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

from skillops.guard.comparison import MAX_LOG
from skillops.guard.routing.results import Misroutes, Shift

NEEDED_RATIO = 200
FACTORS = (3, 10, 100)  # the alternative hypotheses: how many times as often the candidate is wrong
MIN_USERS = 3
ORDINARY_RATE = 0.25  # of the judged calls; real routers get up to a fifth wrong
# A proven shift shows that the candidate moves requests. This many verdicts then show that they are wrong.
MIN_IN_SHIFT = 10
MAX_EXAMPLES = 5


class Judged(NamedTuple):
    """A routing choice with a verdict."""

    user: str
    trace_id: str
    chosen: str
    expected: str  # differs from `chosen` for a mis-route
    has_candidate: bool
    share: float  # the part of the traffic that had the candidate then; 1 if none is left to compare with

    @property
    def is_wrong(self) -> bool:
        return self.chosen != self.expected


def weigh(judged: Sequence[Judged], own: str, shift: Shift | None) -> Misroutes:
    """`shift` is a proven shift in the mix of skills, if there is one."""
    gained, lost = (shift.gained, shift.lost) if shift else ([], [])
    judged = [call for call in judged if own in (call.chosen, call.expected) or call.chosen in gained]
    candidate, stable = ([call for call in judged if call.has_candidate == side] for side in (True, False))
    wrong, stable_wrong = (
        [call for call in side if call.is_wrong and own in (call.chosen, call.expected)]
        for side in (candidate, stable)
    )
    moved = [call for call in wrong if call.chosen in gained and call.expected in lost]
    by_numbers = _count_ratio([*wrong, *stable_wrong]) >= NEEDED_RATIO and _is_often_wrong(candidate, stable)
    by_shift = _confirms_shift(moved, [call for call in candidate if call.chosen in gained], stable)
    users = len({call.user for call in wrong})
    examples = tuple(dict.fromkeys(call.trace_id for call in wrong))[:MAX_EXAMPLES]
    return Misroutes(
        len(wrong), users, len(stable_wrong), users >= MIN_USERS and (by_numbers or by_shift), examples
    )


def _count_ratio(wrong: Sequence[Judged]) -> float:
    """The ratio that more of the users with a mis-route have the candidate than its share explains."""
    users = {(call.user, call.has_candidate): call for call in sorted(wrong, key=lambda call: call.share)}
    return _ratio([(call.has_candidate, 1, call.share) for call in users.values()])


def _is_often_wrong(candidate: Sequence[Judged], stable: Sequence[Judged]) -> bool:
    """Whether its judged calls are wrong more often than is ordinary, or than the stable version's are."""
    rates, stable_rates = _rates(candidate), _rates(stable)
    share = len(rates) / (len(rates) + len(stable_rates))
    against_limit = _ratio([(sum(rates), len(rates), ORDINARY_RATE)])
    against_stable = _ratio([(sum(rates), sum(rates) + sum(stable_rates), share)])
    return max(against_limit, against_stable) >= NEEDED_RATIO


def _confirms_shift(moved: Sequence[Judged], judged: Sequence[Judged], stable: Sequence[Judged]) -> bool:
    """Whether most judged calls of the skills that gained belong to those that lost, unlike without it."""
    if len(moved) < MIN_IN_SHIFT or len({call.user for call in moved}) < MIN_USERS:
        return False
    # The other users' mis-routes, scaled to the candidate's traffic.
    usual = sum(call.share / (1 - call.share) if call.share < 1 else 1 for call in stable if call.is_wrong)
    return 2 * len(moved) > len(judged) and len(moved) >= FACTORS[0] * usual


def _rates(calls: Sequence[Judged]) -> list[float]:
    """For each user, the share of their judged calls that were wrong."""
    by_user = defaultdict(list)
    for call in calls:
        by_user[call.user].append(call.is_wrong)
    return [sum(outcomes) / len(outcomes) for outcomes in by_user.values()]


def _ratio(counts: Sequence[tuple[float, float, float]]) -> float:
    """The ratio for higher odds than expected. Each count is of hits, of tries and the chance of a hit."""
    logs = (
        sum(hits * log(factor) - tries * log(1 + chance * (factor - 1)) for hits, tries, chance in counts)
        for factor in FACTORS
    )
    return sum(exp(min(value, MAX_LOG)) for value in logs) / len(FACTORS)
