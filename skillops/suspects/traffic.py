"""A period's choices, read once and kept in a temporary file, with the counts that a scan learns from."""

import hashlib
import pickle
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import IO, NamedTuple

import msgspec

from skillops.suspects import texts
from skillops.telemetry.queries import routing
from skillops.telemetry.queries.routing import RoutingChoice

MOST_TOKENS = 200
# The share of a skill's requests in which another comes first, from which that is a habit and no slip.
HABIT = 0.1


class RoutingRecord(NamedTuple):
    choice: RoutingChoice
    text: str  # tokens with spaces between; empty where the request does not say what was wanted
    key: int  # of the text


def wording(request: str, history: Sequence[Mapping[str, str]] = ()) -> str:
    return " ".join(texts.shape(texts.in_context(request, history))[:MOST_TOKENS])


def key_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


@lru_cache(maxsize=1024)
def names(candidates: str) -> frozenset[str]:
    return frozenset(msgspec.json.decode(candidates or "[]"))


def not_offered(choice: RoutingChoice) -> bool:
    return bool(offered := names(choice.candidates)) and choice.skill not in offered


class Traffic:
    def __init__(self, project_id: int, spool: IO[bytes], judged: Collection[tuple[str, str]]) -> None:
        self.project_id, self.spool, self.judged = project_id, spool, judged
        self.in_period: list[bool] = []  # for each page
        self.numbers: dict[str, int] = {}  # of the skills
        # One entry for each choice that can be learned from.
        self.keys, self.skills = array("q"), array("i")
        self.on_offer: set[str] = set()
        self.ran: set[str] = set()  # without failing
        self.offers: Counter[bool] = Counter()  # by whether the choice was outside them
        self.plans: Counter[str] = Counter()
        self.openings: Counter[tuple[str, str]] = Counter()

    def add(self, choices: list[RoutingChoice], *, in_period: bool) -> None:
        page = self._hear(choices)
        for choice, text, key in page:
            if not choice.failed:
                self.ran.add(choice.skill)
            if choice.candidates:
                self.offers[not_offered(choice)] += 1
                self.on_offer |= names(choice.candidates)
            if choice.step > 1:
                continue
            for skill in choice.plan or (choice.skill,):
                self.plans[skill] += 1
            for later in choice.plan[1:]:
                self.openings[choice.skill, later] += 1
            if text and (choice.trace_id, choice.span_id) not in self.judged:
                self.keys.append(key)
                self.skills.append(self.numbers.setdefault(choice.skill, len(self.numbers)))
        pickle.dump([(*choice, text, key) for choice, text, key in page], self.spool)
        self.in_period.append(in_period)

    def pages(self, *, earlier_too: bool = False) -> Iterator[list[RoutingRecord]]:
        self.spool.seek(0)
        for in_period in self.in_period:
            rows = pickle.load(self.spool)
            if in_period or earlier_too:
                yield [RoutingRecord(RoutingChoice._make(row[:-2]), row[-2], row[-1]) for row in rows]

    @property
    def offers_include_choice(self) -> bool:
        """Some runtimes list only the runners-up as `candidates`."""
        return self.offers[True] <= max(self.offers[False], 10)

    def habit(self, first: str, later: str) -> float:
        """From 0 to 1, how usual it is to call `first` on the way to `later`, this time aside."""
        return min(1, max(0, self.openings[first, later] - 1) / max(1, self.plans[later]) / HABIT)

    def _hear(self, choices: list[RoutingChoice]) -> list[RoutingRecord]:
        firsts = {choice.request for choice in choices if choice.step == 1}
        plain = {request: wording(request) for request in firsts if not texts.leans_on_history(request)}
        leaning = [choice for choice in choices if choice.step == 1 and choice.request not in plain]
        histories = routing.histories(self.project_id, leaning)
        page = []
        for choice in choices:
            if choice.step > 1 or choice.asked_back:
                text = ""
            elif choice.request in plain:
                text = plain[choice.request]
            else:
                text = _answer(choice, histories.get(choice.trace_id, []))
            page.append(RoutingRecord(choice, text, key_of(text)))
        return page


def _answer(choice: RoutingChoice, history: list[dict[str, str]]) -> str:
    """An "OK" that led to no call only closes the subject, unless the agent had asked a question."""
    asked = history and history[-1]["content"].rstrip().endswith(("?", "？"))
    return wording(choice.request, history) if asked or (history and choice.skill) else ""
