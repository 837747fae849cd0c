"""Picks the requests that a shift most likely moved, for people to review."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import log
from typing import Any, NamedTuple

from skillops.accounts.models import Project
from skillops.guard.routing import queries
from skillops.guard.routing.arms import WITH_CANDIDATE, Arms, Role
from skillops.guard.routing.results import Shift
from skillops.quality.suspects import choices
from skillops.quality.text.tokeniser import split_normalised

SIZE = 20
# The words show a move if this part of the gainers' requests fit a loser this much better.
MIN_MOVED_SHARE = 0.2
CLEAR_SCORE = log(20)


class Gained(NamedTuple):
    """A request that a skill which gained got from a user with the candidate."""

    score: float  # the log likelihood ratio that it belongs to `loser`
    loser: str
    text: queries.Text


class _Words:
    """How often each word occurs in a skill's requests."""

    def __init__(self, requests: Iterable[str]) -> None:
        self.counts = Counter(word for request in requests for word in set(split_normalised(request)))
        self.total = self.counts.total()

    def fit(self, request: str, vocabulary: int) -> float:
        """The log likelihood of the request, as in naive Bayes."""
        words = set(split_normalised(request))
        return sum(log((self.counts[word] + 0.5) / (self.total + 0.5 * vocabulary)) for word in words)


def gained_requests(periods: Iterable[queries.Period], arms: Arms, shift: Shift) -> list[Gained]:
    """A sample of the requests that may have moved.

    A skill that gained still gets its own requests too. Those that moved read like the requests that the
    losing skill gets without the candidate.
    """
    usual: dict[str, list[str]] = {move.skill: [] for move in shift.moves}
    taken = []
    for period in periods:
        for text in queries.texts(period.scope, arms, usual):
            role, _threshold = arms.of(text.user_id)(text.start_us)
            if role not in (*WITH_CANDIDATE, Role.IGNORED):
                usual[text.skill].append(text.request)
            elif role != Role.IGNORED and text.skill in shift.gained:
                taken.append(text)
    words = {skill: _Words(requests) for skill, requests in usual.items()}
    vocabulary = len(set().union(*(each.counts for each in words.values()))) + 1
    scored = []
    for text in taken:
        fits = {skill: words[skill].fit(text.request, vocabulary) for skill in usual}
        loser = max(shift.lost, key=fits.__getitem__, default=text.skill)
        scored.append(Gained(fits[loser] - fits[text.skill], loser, text))
    return scored


def show_a_move(requests: Sequence[Gained]) -> bool:
    """Whether requests went to another skill than usual. Other tastes alone would not cause that."""
    return sum(each.score > CLEAR_SCORE for each in requests) > MIN_MOVED_SHARE * len(requests)


def moved_requests(project: Project, requests: Iterable[Gained]) -> list[dict[str, Any]]:
    """The fields of a suspect for each request, likeliest first, and from as many users as there are."""
    ranked, of_user = [], Counter[str]()
    for score, loser, text in sorted(requests, key=lambda each: -each.score):
        of_user[text.user_id] += 1
        ranked.append((score <= 0, of_user[text.user_id], -score, (text.trace_id, text.span_id), loser))
    losers = {call_id: loser for *_order, call_id, loser in sorted(ranked)[:SIZE]}
    rows = choices.find_with_filters(project, list(losers))
    return [row | {"suggested_skill": losers[row["trace_id"], row["span_id"]]} for row in rows]
