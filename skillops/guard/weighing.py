"""What one window of traffic says against a candidate."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from skillops.guard import sequential
from skillops.telemetry.outcomes import OUTAGE_STEP_US, Slice, Tally, total
from skillops.telemetry.times import HOUR, MINUTE

# Minutes are joined until the stable version has had this many visits, for an hour at most.
STRATUM_VISITS = 30
STRATUM_US = HOUR
# With less than this of the stable version, in a stratum or in all, a comparison can show little.
FEW_VISITS = 5
FEW_USERS = 30
# How long a failing stable version speaks for the minutes after it, in which it has no calls.
LINGERS_US = 10 * MINUTE
ABSOLUTE_LIMIT = 0.1


@dataclass(frozen=True)
class Trial:
    """A rollout, as far as judging it goes."""

    since_us: int  # the first call that may count
    start_us: int
    cuts: Sequence[int] = ()  # when the release changed, and with it the candidate's share; in order
    has_stable: bool = True
    share: float = 0  # of users, as the percentage has it; 1 at `full`
    paused: bool = False


class Evidence(Protocol):
    def slices(self, start_us: int, end_us: int) -> list[Slice]: ...

    def past(self) -> Tally:
        """The stable version's users in the day before the present stage."""

    def outages(self, start_us: int, end_us: int) -> set[int]:
        """The steps of OUTAGE_STEP_US in which a newer candidate, or skills on the same systems, failed."""


class Stratum(NamedTuple):
    slices: list[Slice]
    candidate: Tally
    stable: Tally


class Limited(NamedTuple):
    limit: float
    counted: Tally  # the candidate outside shared outages
    ratio: float


class Window:
    def __init__(self, trial: Trial, evidence: Evidence, start_us: int, end_us: int) -> None:
        self.trial, self.evidence, self.start_us, self.end_us = trial, evidence, start_us, end_us
        self.slices = evidence.slices(start_us, end_us)
        self.candidate = total([one.candidate for one in self.slices])
        self.stable = total([one.stable for one in self.slices])
        self.unversioned = total([one.unversioned for one in self.slices])
        # Some runtimes stamp only the new code. Once everyone has that, a bare call could be either.
        self.bare_is_stable = bool(
            trial.has_stable and trial.share < 1 and self.candidate.visits and not self.stable.visits
        )
        if self.bare_is_stable:
            self.slices = [Slice(one.at_us, one.candidate, one.unversioned) for one in self.slices]
            self.stable = self.unversioned

    @cached_property
    def strata(self) -> list[Stratum]:
        groups: list[list[Slice]] = []
        visits, period, closes_us = 0, -1, 0
        for one in self.slices:
            now_in = bisect_right(self.trial.cuts, one.at_us)
            if visits >= STRATUM_VISITS or now_in != period or one.at_us >= closes_us:
                groups.append([])
                visits, period, closes_us = 0, now_in, one.at_us + STRATUM_US
            groups[-1].append(one)
            visits += one.stable.visits
        return [
            Stratum(group, group[0].candidate, group[0].stable)
            if len(group) == 1
            else Stratum(group, total([s.candidate for s in group]), total([s.stable for s in group]))
            for group in groups
        ]

    @cached_property
    def beside(self) -> float:
        """The evidence from comparing calls made at the same time."""
        return sequential.against_stable(
            [
                (own.users / (own.users + other.users), own.failed, own.failed + other.failed)
                for _slices, own, other in self.strata
                if own.users and other.users and (own.failed or other.failed)
            ]
        )

    @cached_property
    def alone(self) -> Limited | None:
        """The evidence from a limit, where too little of the stable version runs beside the candidate."""
        matched = [one for one in self.strata if one.candidate.visits and one.stable.visits >= FEW_VISITS]
        if not self.candidate.visits or (
            2 * sum(one.candidate.users for one in matched) >= self.candidate.users
            and sum(one.stable.users for one in matched) >= FEW_USERS
        ):
            return None
        limit = _limit(self.evidence.past()) if self.trial.has_stable else ABSOLUTE_LIMIT
        counted = total([one.candidate for one in self._outside_outages(limit)])
        return Limited(limit, counted, sequential.against_limit(counted.users, counted.failed, limit))

    def _outside_outages(self, limit: float) -> list[Slice]:
        failing = self.candidate.failed > 0
        outages = self.evidence.outages(self.start_us, self.end_us) if failing else set()
        kept, excused_until_us = [], 0
        for slices, _own, stable in self.strata:
            if stable.failed > limit * stable.users:
                excused_until_us = max(one.at_us for one in slices if one.stable.failed) + LINGERS_US
            elif stable.visits >= FEW_VISITS:
                excused_until_us = 0
            kept += [
                one
                for one in slices
                if one.at_us >= excused_until_us and one.at_us // OUTAGE_STEP_US not in outages
            ]
        return kept

    @property
    def ratio(self) -> float:
        return max(self.beside, self.alone.ratio if self.alone else 0)


def _limit(past: Tally) -> float:
    """Somewhat more than the stable version failed, since days differ. A thin past leaves the usual limit."""
    if not past.users:
        return ABSOLUTE_LIMIT
    allowed = 1.25 * sequential.upper_bound(past.users, past.failed) + 0.01
    return min(allowed, max(ABSOLUTE_LIMIT, 1.5 * past.failed / past.users), 1)
