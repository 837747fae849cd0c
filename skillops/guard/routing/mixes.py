"""Compares the mix of skills that users choose with and without the candidate. This reads no database.

Each user gives one number for each skill, however many requests they make. The hash picks users at random,
so if the candidate changes nothing, those numbers say nothing about who has it. The likelihood ratio tests
just that, and assumes nothing about the users' tastes, their activity or the time of day.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skillops.guard.comparison import MAX_LOG
from skillops.guard.routing.arms import Role
from skillops.guard.routing.results import Expected, Mix, Move, Shift, Status

NEEDED_RATIO = 50  # for at most 2% of false alarms
DOUBT_RATIO = 10
MIN_USERS = 3  # on each side
MIN_RELATIVE_CHANGE = 0.1  # enough traffic proves any difference, but a smaller one needs nobody's time
PREDICTION_MARGIN = 0.3  # of a skill's requests, which may move beyond those that an eval predicted
# A user with n requests weighs n / (n + h), where h is this or twice the median user's requests if that is
# more. So more requests say more, but no user weighs much more than the median one.
HALF_WEIGHT_AT = 4
# The alternative hypotheses: how far the candidate moves a user, in standard deviations.
EFFECTS = 3.0 ** np.arange(-3, 3) * 0.75
# Every skill is tested while users times skills is under MAX_CELLS, and then only the likeliest.
MAX_CELLS = 2000
LIKELIEST_SKILLS = 5
MIN_TESTED_Z = 2  # a smaller difference adds nothing to the ratio
GOLDEN_RATIO = (1 + sqrt(5)) / 2  # its multiples have evenly spread fractions
CLEAR_Z = 3.5  # a skill that differs by this much is named, besides the one that proves the shift


class Requests(NamedTuple):
    """Routing choices as columns, with each user's together and in time order."""

    names: Sequence[str]  # of the skills
    user: NDArray  # a number, which never falls
    choice: NDArray  # an index into `names`
    role: NDArray  # a `Role`
    step: NDArray  # the rollout's threshold at the time, which tells its percentages apart

    @classmethod
    def of(cls, rows: Sequence[tuple[int, str, Role, int]]) -> "Requests":
        users, skills, roles, steps = zip(*rows, strict=True)
        numbers = {name: number for number, name in enumerate(sorted(set(skills)))}
        choices = [numbers[name] for name in skills]
        return cls(list(numbers), *(np.array(column, int) for column in (users, choices, roles, steps)))

    def where(self, is_kept: NDArray) -> "Requests":
        """`is_kept` is a mask."""
        rows = np.flatnonzero(is_kept)
        return Requests(self.names, *(column[rows] for column in self[1:]))

    def having(self, role: Role, other_role: Role) -> NDArray:
        return (self.role == role) | (self.role == other_role)

    def without(self, skills: Collection[str]) -> "Requests":
        return self.where(np.array([name not in skills for name in self.names])[self.choice])

    def runs(self, lengths: NDArray) -> "Requests":
        """So many of each user's requests in a row.

        Where they start varies from user to user, since a session often begins and ends with the same skills.
        """
        counts = np.bincount(self.user)[self.user]
        position = np.arange(len(self.user)) - np.searchsorted(self.user, self.user)
        first = np.floor(self.user * GOLDEN_RATIO % 1 * (counts - lengths[self.user] + 1))
        return self.where((first <= position) & (position < first + lengths[self.user]))

    @property
    def totals(self) -> NDArray:
        """The number of requests for each skill."""
        return np.bincount(self.choice, minlength=len(self.names))


class _Shares:
    """Each of some users' shares of the skills."""

    def __init__(self, requests: Requests, is_included: NDArray) -> None:
        """`is_included` selects the users, by number."""
        is_kept = is_included[requests.user]
        self.user, self.choice = (is_included.cumsum() - 1)[requests.user[is_kept]], requests.choice[is_kept]
        self.requests = np.bincount(self.user, minlength=int(is_included.sum()))

    @cached_property
    def weight(self) -> NDArray:
        return self.requests / (self.requests + max(HALF_WEIGHT_AT, 2 * float(np.median(self.requests))))

    def of(self, choice: int) -> NDArray:
        chosen = np.bincount(self.user[np.flatnonzero(self.choice == choice)], minlength=len(self.requests))
        return chosen / np.maximum(self.requests, 1)

    def mix(self, skills: int, of_users: NDArray | float = 1) -> NDArray:
        """The users' weighted mean share of every skill."""
        weight = self.weight * of_users
        return np.bincount(self.choice, (weight / self.requests)[self.user], skills) / weight.sum()


class _Comparison(ABC):
    names: Sequence[str]
    shift: Shift  # with no evidence yet
    shares: NDArray  # each skill's, with the candidate
    baselines: NDArray
    totals: NDArray  # each skill's requests, on both sides

    @abstractmethod
    def scores(self, choice: int) -> NDArray:
        """A number for each user, which is higher if they choose this skill more than one would expect."""

    @abstractmethod
    def difference(self, scores: NDArray) -> tuple[float, float, float]:
        """The `change`, `error` and `z` of a `Move`."""

    @abstractmethod
    def log_ratios(self, scores: NDArray) -> NDArray:
        """For each row of scores, the log likelihood ratio that the candidate raises them."""

    @cached_property
    def chosen(self) -> NDArray:
        """The skills that anyone chose, as indexes into `names`."""
        return np.flatnonzero(self.totals)

    def move(self, skill: str) -> Move:
        if skill not in self.names:
            return Move(skill, 0, 0, 0, 0, 0)
        choice = self.names.index(skill)
        shares = float(self.shares[choice]), float(self.baselines[choice])
        return Move(skill, *shares, *self.difference(self.scores(choice)))

    def test(self, own: str) -> Shift:
        """Average the ratios of every way in which the skill `own` could change the mix.

        Three quarters of the prior are on trading requests with one other skill, and the rest equally on its
        own share alone and on another's. Leaving unlikely terms out can only lower the ratio.
        """
        moves = sorted(map(self.move, self._likeliest(own)), key=lambda move: -abs(move.z))
        own_move, terms = next(move for move in moves if move.skill == own), []
        for move in moves:
            if abs(move.z) >= MIN_TESTED_Z and _is_notable(move):
                scores, sign = self._scaled(move), np.sign(move.z)
                if move is own_move:
                    terms.append((self._ratio(sign * scores) / 16, move))
                else:
                    traded = self._ratio(sign * (scores - self._scaled(own_move)))
                    ratio = traded * 3 / 8 + self._ratio(sign * scores) / 16
                    terms.append((ratio * self._prior(move.skill, own), move))
        if not terms:
            return self.shift
        ratio = sum(ratio for ratio, _move in terms)
        return self.shift._replace(ratio=ratio, moves=_named(moves, max(terms)[1], own_move))

    def _prior(self, skill: str, own: str) -> float:
        """The chance that this is the other skill: half by its traffic, and half as one among all."""
        totals = self.totals * [name != own for name in self.names]
        return float(totals[self.names.index(skill)] / totals.sum() + 1 / np.count_nonzero(totals)) / 2

    def _likeliest(self, own: str) -> list[str]:
        chosen = self.chosen
        if len(chosen) * (self.shift.users + self.shift.baseline_users) > MAX_CELLS:
            gaps = np.abs(np.sqrt(self.shares) - np.sqrt(self.baselines))  # a root evens out the variances
            chosen = chosen[np.argsort(-gaps[chosen])[:LIKELIEST_SKILLS]]
        return sorted({own, *(self.names[choice] for choice in chosen)})

    def _scaled(self, move: Move) -> NDArray:
        """The skill's scores over their variance, so that a rare skill is not lost in a busy one's noise."""
        scores = self.scores(self.names.index(move.skill)) if move.z else np.zeros(1)
        return scores / (scores @ scores or 1)

    def _ratio(self, scores: NDArray) -> float:
        if not (spread := sqrt(np.mean(scores**2))):
            return 0
        return float(np.exp(np.minimum(self.log_ratios(np.outer(EFFECTS, scores / spread)), MAX_LOG)).mean())


def _is_notable(move: Move) -> bool:
    return abs(move.change) >= MIN_RELATIVE_CHANGE * max(move.share, move.baseline)


def _named(moves: Sequence[Move], lead: Move, own: Move) -> tuple[Move, ...]:
    """The move that proves the shift, any other that is clear, and one that goes the other way."""
    named = {lead, *(move for move in moves if abs(move.z) >= CLEAR_Z and _is_notable(move))}
    opposite = [move for move in (own, *moves) if move.z * lead.z < 0]
    if opposite and (named.isdisjoint(opposite) or (opposite[0] is own and abs(own.z) >= MIN_TESTED_Z)):
        named.add(opposite[0])
    return tuple(move for move in moves if move in named)


class _BetweenUsers(_Comparison):
    """The users that one percentage gives the candidate, against the others at the same time."""

    def __init__(self, requests: Requests, step: int) -> None:
        now = requests.where(requests.having(Role.CANDIDATE, Role.CONTROL) & (requests.step == step))
        is_active, has_candidate = _users_in(requests, now), now.where(now.role == Role.CANDIDATE)
        self.names, has = requests.names, _users_in(requests, has_candidate)[is_active]
        self.now, self.totals = _Shares(now, is_active), now.totals
        self.past = _Shares(requests.where(requests.role == Role.PAST), is_active)
        self.shift = Shift("other_users", int(has.sum()), int((~has).sum()))
        if _has_users(self):
            self.habit_weight = self.now.weight * self.past.requests / (self.past.requests + HALF_WEIGHT_AT)
            self.sides = np.array([has, ~has], float)
            self.part = float(has.mean())  # the chance that a user has the candidate
            self.shares, self.baselines = (self.now.mix(len(self.names), arm) for arm in self.sides)

    def scores(self, choice: int) -> NDArray:
        """Habits from before the rollout are taken out. Who has the candidate plays no part in that."""
        scores = _centred(self.now.of(choice), self.now.weight)
        if not len(self.past.user):
            return scores
        habits = _centred(self.past.of(choice), self.habit_weight)
        return scores - min(max(scores @ habits / (habits @ habits or 1), 0), 2) * habits

    def difference(self, scores: NDArray) -> tuple[float, float, float]:
        weight, sums = self.now.weight, self.sides @ scores
        totals = self.sides @ weight
        means = sums / totals
        variances = self.sides @ (scores - weight * (means @ self.sides)) ** 2 / totals**2
        spread = sqrt(self.part * (1 - self.part) * (scores @ scores))
        return float(means[0] - means[1]), sqrt(variances.sum()), float(sums[0]) / (spread or 1)

    def log_ratios(self, scores: NDArray) -> NDArray:
        scores = np.minimum(scores, MAX_LOG)
        return scores @ self.sides[0] - np.log1p(self.part * np.expm1(scores)).sum(axis=1)


class _WithOwnPast(_Comparison):
    """Listed users, who are no random sample, against their own requests from before they had the candidate.

    A user's n requests in a row are paired with n from before. If nothing has changed, either could have
    come first, so the sign of their difference is a toss of a coin.
    """

    def __init__(self, requests: Requests) -> None:
        sides = [requests.where(requests.role == role) for role in (Role.LISTED, Role.LISTED_PAST)]
        paired = np.minimum(*(np.bincount(side.user, minlength=_user_count(requests)) for side in sides))
        self.now, self.past = (_Shares(side.runs(paired), paired > 0) for side in sides)
        self.names, users = requests.names, int((paired > 0).sum())
        self.shift = Shift("own_past", users, users)
        if _has_users(self):
            self.shares, self.baselines = self.now.mix(len(self.names)), self.past.mix(len(self.names))
            self.totals = np.bincount(np.r_[self.now.choice, self.past.choice], minlength=len(self.names))
            self.drift = _drift(requests)

    def scores(self, choice: int) -> NDArray:
        """A change counts only as far as it goes beyond what other users did without the candidate."""
        now, past = self.now.of(choice), self.past.of(choice)
        plain, net = (self.now.weight * (now - past * factor) for factor in (1, self.drift[choice]))
        return min(plain, net, key=lambda scores: abs(scores.sum())) * (plain.sum() * net.sum() > 0)

    def difference(self, scores: NDArray) -> tuple[float, float, float]:
        total, weight = float(scores.sum()), self.now.weight
        change = total / float(weight.sum())
        error = float(np.linalg.norm(scores - change * weight) / weight.sum())
        return change, error, total / (sqrt(scores @ scores) or 1)

    def log_ratios(self, scores: NDArray) -> NDArray:
        return (scores - np.logaddexp(scores, -scores) + np.log(2)).sum(axis=1)


def _drift(requests: Requests) -> NDArray:
    """The factor by which each skill's share has changed among the users who never had the candidate."""
    now, past = (requests.where(requests.role == role).totals for role in (Role.CONTROL, Role.PAST))
    if not (smaller := min(now.sum(), past.sum())):
        return np.ones(len(now))
    return (now / now.sum() + 1 / smaller) / (past / past.sum() + 1 / smaller)


def _user_count(requests: Requests) -> int:
    return int(requests.user.max(initial=0)) + 1


def _users_in(requests: Requests, some: Requests) -> NDArray:
    return np.bincount(some.user, minlength=_user_count(requests)) > 0


def _has_users(comparison: _Comparison) -> bool:
    return min(comparison.shift.users, comparison.shift.baseline_users) >= MIN_USERS


def _centred(values: NDArray, weight: NDArray) -> NDArray:
    # Rounding errors would look like a difference once the scores are scaled.
    return weight * np.round(values - values @ weight / (weight.sum() or 1), 12)


class _Trial:
    """One comparison, which can be repeated without some of the skills."""

    def __init__(self, requests: Requests, compare: Callable[[Requests], _Comparison], own: str) -> None:
        self.requests, self.compare, self.own = requests, compare, own
        self.whole = compare(requests)

    def among_the_rest(self, skills: Collection[str]) -> Shift | None:
        """The shift in the mix of all other skills, or None if they are too few to have a mix."""
        if sum(self.whole.names[choice] not in skills for choice in self.whole.chosen) < 2:
            return None
        rest = self.compare(self.requests.without(skills))
        return rest.test(self.own) if _has_users(rest) else None

    def with_demand_unknown(self) -> Shift:
        """The shift, where people may simply be asking for the skill more, as its testers do.

        Such demand dilutes all other skills alike. So a gain counts only if it comes out of one of them.
        """
        shift, own = self.whole.test(self.own), self.whole.move(self.own)
        if own.change <= 0 or (rest := self.among_the_rest([self.own])) is None:
            return shift if abs(own.z) >= MIN_TESTED_Z and _is_notable(own) else self.whole.shift
        losers = [move for move in map(self.whole.move, rest.lost) if 0 < -move.change < 2 * own.change]
        return shift._replace(ratio=rest.ratio, moves=(*losers, own)) if losers else self.whole.shift

    def unexpected(self, shift: Shift, expected: Expected, needed_ratio: float) -> Shift | None:
        """The shift with whatever in it was not expected, or None if it all was."""
        if not (covered := expected.skills):
            return shift
        found = [move for move in map(self.whole.move, covered) if self._exceeds(move, expected)]
        if (rest := self.among_the_rest(covered)) is None:
            found += [move for move in shift.moves if move.skill not in covered]
        elif rest.ratio >= needed_ratio:
            moves = [self.whole.move(move.skill) for move in rest.moves]
            found += [move for move in moves if _is_notable(move) and abs(move.z) >= MIN_TESTED_Z]
        if covered.isdisjoint(move.skill for move in shift.moves):
            return shift
        return shift._replace(moves=tuple(dict.fromkeys((*found, *shift.moves)))) if found else None

    def _exceeds(self, move: Move, expected: Expected) -> bool:
        """Whether a skill clearly moved against its prediction, or much further."""
        if move.skill in expected.accepted or not _is_notable(move):
            return False
        allowed = 0.0
        for flow in expected.flows:
            if move.skill == (flow.target if move.change > 0 else flow.source):
                # Cases are few and chosen by hand. Allow twice as much, up to a margin.
                fraction = flow.of_source + min(flow.of_source, PREDICTION_MARGIN)
                allowed += fraction * self.whole.move(flow.source).baseline or 2 * flow.of_all
        return abs(move.change) > allowed + CLEAR_Z * move.error


_BY_CONCERN: tuple[Status, ...] = ("unknown", "unchanged", "expected", "suspect", "shifted")


def assess(requests: Requests, own: str, expected: Expected, needed_ratio: float = NEEDED_RATIO) -> Mix:
    """Whether the rollout of the skill `own` has shifted the mix, by the comparison of most concern."""
    mixes = [Mix()]
    for trial, shift, is_current in _shifts(requests, own):
        status: Status = "unchanged"
        is_proven = shift.ratio >= needed_ratio
        # No more evidence will come for an earlier percentage, so its doubt could never be settled.
        if is_proven or (is_current and shift.ratio * NEEDED_RATIO >= DOUBT_RATIO * needed_ratio):
            if unexpected := trial.unexpected(shift, expected, needed_ratio):
                status, shift = "shifted" if is_proven else "suspect", unexpected
            elif is_proven:
                status = "expected"
        mixes.append(Mix(status, shift if status != "unchanged" else shift._replace(moves=()), needed_ratio))
    return max(reversed(mixes), key=lambda mix: _BY_CONCERN.index(mix.status))


def _shifts(requests: Requests, own: str) -> Iterator[tuple[_Trial, Shift, bool]]:
    """Each comparison that has enough users, its shift, and whether it is the widest."""
    steps = np.unique(requests.step[requests.role == Role.CANDIDATE]).tolist()
    if (requests.role == Role.LISTED).any() and _has_users(
        (trial := _Trial(requests, _WithOwnPast, own)).whole
    ):
        yield trial, trial.with_demand_unknown(), not steps
    # A wider percentage moves users from one side to the other, so each is a trial of its own.
    for step in steps:
        if _has_users((trial := _Trial(requests, partial(_BetweenUsers, step=step), own)).whole):
            yield trial, trial.whole.test(own), step == steps[-1]


def assess_newcomers(requests: Requests, own: str, expected: Expected, needed_ratio: float) -> Mix:
    """Listed users who have no past, against the users without the candidate.

    They may just have other tastes, so a shift found here needs further evidence.
    """
    has_past = _users_in(requests, requests.where(requests.role == Role.LISTED_PAST))
    both = requests.where(requests.having(Role.LISTED, Role.CONTROL) & ~has_past[requests.user])
    roles = np.where(both.role == Role.LISTED, Role.CANDIDATE, Role.CONTROL)
    return assess(both._replace(role=roles, step=np.zeros_like(roles)), own, expected, needed_ratio)


def since_everyone(requests: Requests, own: str) -> Shift | None:
    """The shift from before the rollout to when everyone had its version, if there is a clear one.

    Demand also changes with time, so this never blames the version by itself.
    """
    both = requests.where(requests.having(Role.PAST, Role.EVERYONE))
    is_after = both.role == Role.EVERYONE
    roles = np.where(is_after, Role.CANDIDATE, Role.CONTROL)
    as_arms = Requests(both.names, both.user * 2 + is_after, both.choice, roles, np.zeros_like(roles))
    trial = _Trial(as_arms, partial(_BetweenUsers, step=0), own)
    shift = trial.with_demand_unknown() if _has_users(trial.whole) else None
    return shift if shift and shift.ratio >= NEEDED_RATIO else None
