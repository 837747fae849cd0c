"""What a scan learns from: the registry's descriptions, the verdicts and a sample of the traffic."""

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
from skillops.quality.suspects.models import CallId
from skillops.quality.suspects.queries import RoutingChoice
from skillops.quality.text import follow_ups, tokeniser
from skillops.registry import skills as registry

MAX_TOKENS = 200  # words of a request that are used
# Calling skill A first is a habit, not a mistake, if it happens in this share of skill B's requests.
HABIT_SHARE = 0.1
# Training time grows with the cube of the sum of these two.
MAX_EXAMPLES = 5000
MAX_SKILLS = 1500
MAX_VERDICTS = 2000
VERDICT_WEIGHT = 5  # a verdict counts as this many requests
NO_SKILL = ""


class VerdictExample(NamedTuple):
    """The fields of a verdict that a scan learns from."""

    trace_id: str
    span_id: str
    request: str
    history: list[dict[str, str]]
    expected_skill: str


class RoutingRecord(NamedTuple):
    """A routing choice with the normalised text of its request."""

    choice: RoutingChoice
    text: str  # words joined by spaces; empty if the request names no subject
    digest: int  # the text's hash


def normalise(request: str, history: Sequence[Mapping[str, str]] = ()) -> str:
    return " ".join(tokeniser.split_normalised(follow_ups.with_history(request, history))[:MAX_TOKENS])


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


@lru_cache(maxsize=1024)
def candidate_names(candidates: str) -> frozenset[str]:
    return frozenset(msgspec.json.decode(candidates or "[]"))


def was_not_offered(choice: RoutingChoice) -> bool:
    return bool(offered := candidate_names(choice.candidates)) and choice.skill not in offered


class Traffic:
    """A period's routing choices, read once into a temporary file (`spool`), with counts over them."""

    def __init__(self, project_id: int, spool: IO[bytes], judged_ids: Collection[CallId]) -> None:
        self.project_id, self.spool, self.judged_ids = project_id, spool, judged_ids
        self.in_period: list[bool] = []  # for each page: False if it is from before the period
        self.skill_index: dict[str, int] = {}
        # The text hash and skill index of each choice that can be learned from.
        self.hashes, self.skills = array("q"), array("i")
        self.offered_skills: set[str] = set()
        self.succeeded_skills: set[str] = set()
        self.candidate_lists: Counter[bool] = Counter()  # choices with candidates, by `was_not_offered`
        self.requests_by_skill: Counter[str] = Counter()
        self.sequences: Counter[tuple[str, str]] = Counter()  # requests, by first skill and later skill

    def add(self, choices: list[RoutingChoice], *, in_period: bool) -> None:
        page = self._to_records(choices)
        for choice, text, digest in page:
            if not choice.failed:
                self.succeeded_skills.add(choice.skill)
            if choice.candidates:
                self.candidate_lists[was_not_offered(choice)] += 1
                self.offered_skills |= candidate_names(choice.candidates)
            if choice.step > 1:  # not the request's first call
                continue
            for skill in choice.plan or (choice.skill,):  # every skill called for this request
                self.requests_by_skill[skill] += 1
            for later_skill in choice.plan[1:]:
                self.sequences[choice.skill, later_skill] += 1
            if text and choice.call_id not in self.judged_ids:
                self.hashes.append(digest)
                self.skills.append(self.skill_index.setdefault(choice.skill, len(self.skill_index)))
        pickle.dump([(*choice, text, digest) for choice, text, digest in page], self.spool)
        self.in_period.append(in_period)

    def pages(self, *, with_lookback: bool = False) -> Iterator[list[RoutingRecord]]:
        self.spool.seek(0)
        for in_period in self.in_period:
            rows = pickle.load(self.spool)
            if in_period or with_lookback:
                yield [RoutingRecord(RoutingChoice._make(row[:-2]), row[-2], row[-1]) for row in rows]

    @property
    def candidates_include_choice(self) -> bool:
        """Whether `candidates` usually has the chosen skill. Some runtimes list only the runners-up."""
        return self.candidate_lists[True] <= max(self.candidate_lists[False], 10)

    def habit(self, first: str, later: str) -> float:
        """How usual it is to call `first` before `later`, from 0 to 1. The call being scored is left out."""
        share = max(0, self.sequences[first, later] - 1) / max(1, self.requests_by_skill[later])
        return min(1, share / HABIT_SHARE)

    def _to_records(self, choices: list[RoutingChoice]) -> list[RoutingRecord]:
        first_calls = [choice for choice in choices if choice.step == 1]
        requests = {choice.request for choice in first_calls}
        text_by_request = {text: normalise(text) for text in requests if not follow_ups.needs_history(text)}
        follow_up_calls = [choice for choice in first_calls if choice.request not in text_by_request]
        turns = [(choice.start_us, choice.trace_id, choice.session_id) for choice in follow_up_calls]
        histories = queries.histories(self.project_id, turns)
        page = []
        for choice in choices:
            if choice.step > 1 or choice.asked_back:  # a later call, or the agent replied with a question
                text = ""
            elif choice.request in text_by_request:
                text = text_by_request[choice.request]
            else:
                text = _follow_up_text(choice, histories.get(choice.trace_id, []))
            page.append(RoutingRecord(choice, text, text_hash(text)))
        return page


def _follow_up_text(choice: RoutingChoice, history: list[dict[str, str]]) -> str:
    """The text of a request that needs its history, such as "OK".

    A follow-up that led to no call gets no text, unless it answered the agent's question.
    """
    is_answer = history and history[-1]["content"].rstrip().endswith(("?", "？"))
    return normalise(choice.request, history) if is_answer or (history and choice.skill) else ""


class TrainingData:
    """The skills that a scan chooses among, and the examples on which it trains its classifier."""

    def __init__(self, project: Project, traffic: Traffic, verdicts: Sequence[VerdictExample]) -> None:
        self.traffic = traffic
        registry_skills = list(project.skills.all())
        self.descriptions = {  # of the registered skills
            skill.name: registry.current_version(skill).behaviour.description for skill in registry_skills
        }
        latest_verdicts = {
            text: verdict
            for verdict in verdicts[-MAX_VERDICTS:]
            if verdict.history or not follow_ups.needs_history(verdict.request)  # a lone "OK" is no use
            if (text := normalise(verdict.request, verdict.history))
        }
        # The right skill for each judged text, by the text's hash.
        self.expected_skills = {text_hash(text): row.expected_skill for text, row in latest_verdicts.items()}
        expected = set(self.expected_skills.values())
        names = list({*self.descriptions, *traffic.skill_index, *traffic.offered_skills, *expected})
        usage, descriptions = traffic.requests_by_skill, self.descriptions
        names.sort(key=lambda name: (name not in expected, -usage[name], name not in descriptions, name))
        self.skills = names[:MAX_SKILLS] or [NO_SKILL]
        self.skill_index = {name: number for number, name in enumerate(self.skills)}
        switched_off = {skill.name for skill in registry_skills if skill.release.switched_off}
        # A name that always failed, or was tried once or twice, may be made up, so it is never suggested.
        proven = {name for name in traffic.succeeded_skills if traffic.requests_by_skill[name] > 2}
        suggestible = {*self.descriptions, *traffic.offered_skills, *expected, *proven} - switched_off
        self.is_suggestible = np.array([name in suggestible for name in self.skills])

        # `counts` says how often each distinct text, in the order of `hashes`, went to each skill.
        reindexed = np.array([self.skill_index.get(name, -1) for name in traffic.skill_index], int)
        chosen = reindexed[traffic.skills]
        self.hashes, rows = np.unique(np.array(traffic.hashes, np.int64)[chosen >= 0], return_inverse=True)
        shape = len(self.hashes) + 1, len(self.skills)  # the last row stands for an unknown text
        self.counts = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, chosen[chosen >= 0])), shape)
        self.example_rows: dict[int, int] = {}  # by text hash
        self.requests: list[str] = []  # each example's original request
        self.examples = self._build_examples(latest_verdicts)

    @property
    def skill_words(self) -> list[list[str]]:
        split_name = tokeniser.split_camel_case
        texts = (f"{split_name(name)} {self.descriptions.get(name, '')}" for name in self.skills)
        return [tokeniser.split_normalised(text) for text in texts]

    def choice_counts(self, hashes: Sequence[int]) -> NDArray:
        """For each text hash, how often that text went to each skill."""
        hash_array = np.array(hashes, np.int64)
        rows = np.searchsorted(self.hashes, hash_array)
        is_known = rows < len(self.hashes)
        is_known[is_known] = self.hashes[rows[is_known]] == hash_array[is_known]
        return self.counts[np.where(is_known, rows, len(self.hashes))].toarray()

    def offered(self, candidates: Sequence[str]) -> NDArray:
        """For each list of candidates as it is stored, which skills could have been chosen."""
        offered = np.tile(self.is_suggestible, (len(candidates), 1))
        for row, json_list in enumerate(candidates):
            if names := candidate_names(json_list):
                columns = [self.skill_index[name] for name in (*names, NO_SKILL) if name in self.skill_index]
                offered[row] = False
                offered[row, columns] = True
        return offered

    def _draw_hashes(self, size: int) -> set[int]:
        """Draw texts from each skill in rotation, so a rare skill keeps all its texts. Order is random."""
        entries = self.counts.tocsc().tocoo()
        rounds = np.arange(entries.nnz) - np.searchsorted(entries.col, entries.col)
        draw_order = entries.row[np.argsort(rounds, kind="stable")]
        first_seen = np.sort(np.unique(draw_order, return_index=True)[1])
        return set(self.hashes[draw_order[first_seen[:size]]].tolist())

    def _build_examples(self, verdicts: Mapping[str, VerdictExample]) -> Examples:
        # By hash, each example's text, request and candidates. Those with a verdict come first.
        examples = {text_hash(text): (text, verdict.request, "") for text, verdict in verdicts.items()}
        drawn_hashes = self._draw_hashes(MAX_EXAMPLES - len(examples)) - set(examples)
        for page in self.traffic.pages(with_lookback=True):
            for choice, text, digest in page:
                if digest in drawn_hashes:
                    examples.setdefault(digest, (text, choice.request, choice.candidates))
        self.example_rows = {digest: row for row, digest in enumerate(examples)}
        self.requests = [request for _, request, _ in examples.values()]
        labels, weights = self.choice_counts(list(examples)), np.ones(len(examples))
        for row, verdict in enumerate(verdicts.values()):
            labels[row], weights[row] = 0, VERDICT_WEIGHT
            if verdict.expected_skill in self.skill_index:
                labels[row, self.skill_index[verdict.expected_skill]] = 1
        offered = self.offered([candidates for _, _, candidates in examples.values()]) | (labels > 0)
        shares = labels / np.maximum(labels.sum(axis=1, keepdims=True), 1)
        return Examples([text.split() for text, _, _ in examples.values()], shares, weights, offered)
