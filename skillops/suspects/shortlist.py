"""Which of a period's choices are kept: the most suspect, a random sample, and those with a verdict."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from skillops.suspects import texts
from skillops.suspects.judging import Judged
from skillops.suspects.models import Suspect

MOST_SUSPECTS = 2000
MOST_COPIES = 100  # of one text with one choice, so that one common mistake leaves room for the others
LEAST_ODDS = -3.9  # a chance of 2%
SAMPLE_SIZE = 30
NEAR = 0.75  # the cosine from which two requests are near-duplicates


def identity(one: Judged) -> tuple[str, str]:
    return one.heard.choice.trace_id, one.heard.choice.span_id


class Shortlist:
    def __init__(self, pinned: Collection[tuple[str, str]]) -> None:
        self.pinned = pinned
        self.suspects: list[Judged] = []
        self.sample: list[Judged] = []
        self.held: list[Judged] = []
        self.calls = self.turns_without_call = 0

    def add(self, judged: Iterable[Judged]) -> None:
        page = list(judged)
        calls = [one for one in page if one.heard.choice.skill]
        self.calls += len(calls)
        self.turns_without_call += len(page) - len(calls)
        self.sample = heapq.nsmallest(SAMPLE_SIZE, self.sample + calls, key=lambda one: one.heard.choice.lot)
        self.held += [one for one in page if identity(one) in self.pinned]

        ranked = self.suspects + [one for one in page if one.odds > LEAST_ODDS]
        ranked.sort(key=lambda one: (-one.odds, one.heard.choice.lot))
        copies: Counter[tuple[int, str]] = Counter()
        self.suspects = []
        for one in ranked:
            copies[kind := (one.heard.key, one.heard.choice.skill)] += 1
            if (copies[kind] <= MOST_COPIES or not one.heard.text) and len(self.suspects) < MOST_SUSPECTS:
                self.suspects.append(one)


def group(suspects: Sequence[Suspect]) -> None:
    """Each joins the first before it that has the same choice and suggestion, and nearly the same words."""
    said = [texts.in_context(suspect.request, suspect.history) for suspect in suspects]
    vectors = texts.vectors(said)
    pairs: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, suspect in enumerate(suspects):
        pairs[suspect.skill, suspect.suggested_skill].append(row)
    for rows in pairs.values():
        likeness, free = (vectors[rows] @ vectors[rows].T).toarray(), set(range(len(rows)))
        for place, row in enumerate(rows):
            if place not in free:
                continue
            leader = suspects[row]
            # A bare "OK" says nothing of what it agreed to, so two of them are not alike.
            alone = texts.leans_on_history(said[row])
            members = {place} | {n for n in (likeness[place] >= NEAR).nonzero()[0] if n in free and not alone}
            free -= members
            name = hashlib.sha256(f"{leader.trace_id}\0{leader.span_id}".encode()).hexdigest()[:32]
            for member in members:
                suspects[rows[member]].group = name
