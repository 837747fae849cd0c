"""What a scan learns from: the registry's descriptions, standing verdicts and a sample of the traffic."""

import hashlib
import pickle
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import IO, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skillops.accounts.models import Project
from skillops.quality.suspects import queries
from skillops.quality.suspects.classifier import Examples
from skillops.quality.suspects.queries import RoutingChoice
from skillops.quality.text import follow_ups, tokeniser
from skillops.registry import skills as registry

MAX_TOKENS = 200
# The share of a skill's requests in which another comes first, from which that is a habit and no slip.
HABIT_SHARE = 0.1


class Label(NamedTuple):
    """The fields of a verdict that a scan learns from."""

    trace_id: str
    span_id: str
    request: str
    history: list[dict[str, str]]
    expected_skill: str


class RoutingRecord(NamedTuple):
    choice: RoutingChoice
    text: str  # tokens with spaces between; empty where the request does not say what was wanted
    key: int  # of the text


def normalise(request: str, history: Sequence[Mapping[str, str]] = ()) -> str:
    return " ".join(tokeniser.split_normalised(follow_ups.with_history(request, history))[:MAX_TOKENS])


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


@lru_cache(maxsize=1024)
def candidate_names(candidates: str) -> frozenset[str]:
    return frozenset(msgspec.json.decode(candidates or "[]"))


def not_offered(choice: RoutingChoice) -> bool:
    return bool(offered := candidate_names(choice.candidates)) and choice.skill not in offered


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
                self.on_offer |= candidate_names(choice.candidates)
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
        return min(1, max(0, self.openings[first, later] - 1) / max(1, self.plans[later]) / HABIT_SHARE)

    def _hear(self, choices: list[RoutingChoice]) -> list[RoutingRecord]:
        firsts = {choice.request for choice in choices if choice.step == 1}
        plain = {request: normalise(request) for request in firsts if not follow_ups.needs_history(request)}
        leaning = [choice for choice in choices if choice.step == 1 and choice.request not in plain]
        histories = queries.histories(self.project_id, leaning)
        page = []
        for choice in choices:
            if choice.step > 1 or choice.asked_back:
                text = ""
            elif choice.request in plain:
                text = plain[choice.request]
            else:
                text = _follow_up_text(choice, histories.get(choice.trace_id, []))
            page.append(RoutingRecord(choice, text, text_hash(text)))
        return page


def _follow_up_text(choice: RoutingChoice, history: list[dict[str, str]]) -> str:
    """An "OK" that led to no call only closes the subject, unless the agent had asked a question."""
    asked = history and history[-1]["content"].rstrip().endswith(("?", "？"))
    return normalise(choice.request, history) if asked or (history and choice.skill) else ""


# The work grows with the cube of their sum.
MAX_EXAMPLES = 5000
MAX_SKILLS = 1500
MAX_VERDICTS = 2000
VERDICT_WEIGHT = 5
NO_SKILL = ""


class TrainingData:
    def __init__(self, project: Project, traffic: Traffic, verdicts: Sequence[Label]) -> None:
        self.traffic = traffic
        registered = list(project.skills.all())
        self.described = {
            skill.name: registry.current_version(skill).behaviour.description for skill in registered
        }
        # By the key of its text, the latest verdict.
        self.settled = {
            text_hash(text): (text, verdict)
            for verdict in verdicts[-MAX_VERDICTS:]
            if (text := normalise(verdict.request, verdict.history)) and _stands_alone(verdict)
        }
        expected = {verdict.expected_skill for _, verdict in self.settled.values()}
        known = {*self.described, *traffic.numbers, *traffic.on_offer, *expected}
        self.skills = sorted(
            known,
            key=lambda name: (name not in expected, -traffic.plans[name], name not in self.described, name),
        )[:MAX_SKILLS] or [NO_SKILL]
        self.numbers = {name: number for number, name in enumerate(self.skills)}
        off = {skill.name for skill in registered if skill.release.switched_off}
        # A name that always failed, or was tried once or twice, may be an invention, and is never suggested.
        proven = {name for name in traffic.ran if traffic.plans[name] > 2}
        usable = {*self.described, *traffic.on_offer, *expected, *proven} - off
        self.usable = np.array([name in usable for name in self.skills])

        # `copies` says how often each distinct text, in the order of `keys`, went to each skill.
        chosen = np.array([self.numbers.get(name, -1) for name in traffic.numbers], int)[traffic.skills]
        self.keys, rows = np.unique(np.array(traffic.keys, np.int64)[chosen >= 0], return_inverse=True)
        shape = len(self.keys) + 1, len(self.skills)  # the last row stands for an unknown text
        self.copies = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, chosen[chosen >= 0])), shape)
        self.places: dict[int, int] = {}  # of each lesson, by its key
        self.requests: list[str] = []
        self.lessons = self._lessons()

    @property
    def descriptions(self) -> list[list[str]]:
        return [
            tokeniser.split_normalised(f"{tokeniser.split_camel_case(name)} {self.described.get(name, '')}")
            for name in self.skills
        ]

    def went_to(self, keys: Sequence[int]) -> NDArray:
        wanted = np.array(keys, np.int64)
        places = np.searchsorted(self.keys, wanted)
        found = places < len(self.keys)
        found[found] = self.keys[places[found]] == wanted[found]
        return self.copies[np.where(found, places, len(self.keys))].toarray()

    def offered(self, candidates: Sequence[str]) -> NDArray:
        """For each list of candidates as it is stored, which skills could have been chosen."""
        offered = np.tile(self.usable, (len(candidates), 1))
        for row, stored in enumerate(candidates):
            if listed := candidate_names(stored):
                offered[row] = False
                offered[row, [self.numbers[name] for name in (*listed, NO_SKILL) if name in self.numbers]] = (
                    True
                )
        return offered

    def _drawn(self, size: int) -> set[int]:
        """Skills take turns, so that a rare one keeps all its texts. Keys are hashes, so in random order."""
        entries = self.copies.tocsc().tocoo()
        turns = np.arange(entries.nnz) - np.searchsorted(entries.col, entries.col)
        in_turn = entries.row[np.argsort(turns, kind="stable")]
        firsts = np.sort(np.unique(in_turn, return_index=True)[1])
        return set(self.keys[in_turn[firsts[:size]]].tolist())

    def _lessons(self) -> Examples:
        found = {key: (text, verdict.request, "") for key, (text, verdict) in self.settled.items()}
        wanted = self._drawn(MAX_EXAMPLES - len(found)) - found.keys()
        for page in self.traffic.pages(earlier_too=True):
            for choice, text, key in page:
                if key in wanted:
                    found.setdefault(key, (text, choice.request, choice.candidates))
        self.places = {key: place for place, key in enumerate(found)}
        self.requests = [request for _, request, _ in found.values()]
        counts, weights = self.went_to(list(found)), np.ones(len(found))
        for place, (_, verdict) in enumerate(self.settled.values()):
            counts[place], weights[place] = 0, VERDICT_WEIGHT
            if verdict.expected_skill in self.numbers:
                counts[place, self.numbers[verdict.expected_skill]] = 1
        offered = self.offered([candidates for _, _, candidates in found.values()]) | (counts > 0)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return Examples([text.split() for text, _, _ in found.values()], shares, weights, offered)


def _stands_alone(verdict: Label) -> bool:
    return bool(verdict.history) or not follow_ups.needs_history(verdict.request)
