"""Picks the requests that a shift most likely moved, for people to review."""

from collections import Counter
from collections.abc import Iterable
from math import log
from typing import Any

from skillops.guard.routing import queries
from skillops.guard.routing.arms import WITH_CANDIDATE, Role
from skillops.guard.routing.checks import RoutingCheck
from skillops.guard.routing.results import Shift
from skillops.quality.suspects import choices
from skillops.quality.text.tokeniser import split_normalised

SIZE = 20


class _Words:
    """How often each word occurs in a skill's requests."""

    def __init__(self, requests: Iterable[str]) -> None:
        self.counts = Counter(word for request in requests for word in set(split_normalised(request)))
        self.total = self.counts.total()

    def fit(self, request: str, vocabulary: int) -> float:
        """The log likelihood of the request, as in naive Bayes."""
        words = set(split_normalised(request))
        return sum(log((self.counts[word] + 0.5) / (self.total + 0.5 * vocabulary)) for word in words)


def moved_requests(check: RoutingCheck, shift: Shift) -> list[dict[str, Any]]:
    """The fields of a suspect for each request, likeliest first, and from as many users as there are.

    A skill that gained still gets its own requests too. Those that moved read like the requests that the
    losing skill gets without the candidate.
    """
    usual: dict[str, list[str]] = {move.skill: [] for move in shift.moves}
    taken = []
    for period in check.periods:
        for text in queries.texts(period.scope, check.arms, usual):
            role, _threshold = check.arms.of(text.user_id)(text.start_us)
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
        scored.append((fits[loser] - fits[text.skill], loser, text))
    ranked, of_user = [], Counter[str]()
    for score, loser, text in sorted(scored, key=lambda row: -row[0]):
        of_user[text.user_id] += 1
        ranked.append((score <= 0, of_user[text.user_id], -score, (text.trace_id, text.span_id), loser))
    losers = {call_id: loser for *_order, call_id, loser in sorted(ranked)[:SIZE]}
    rows = choices.find_with_filters(check.skill.project, list(losers))
    return [row | {"suggested_skill": losers[row["trace_id"], row["span_id"]]} for row in rows]
