"""What a scan learns from: the registry's descriptions, standing verdicts and a sample of the traffic."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skillops.accounts.models import Project
from skillops.registry import skills as registry
from skillops.review.models import Verdict
from skillops.suspects import texts
from skillops.suspects.opinion import Lessons
from skillops.suspects.traffic import Traffic, key_of, names, wording

# The work grows with the cube of their sum.
MOST_TEXTS = 5000
MOST_SKILLS = 1500
MOST_VERDICTS = 2000
VERDICT_WEIGHT = 5
NO_SKILL = ""


class Syllabus:
    def __init__(self, project: Project, traffic: Traffic, verdicts: Sequence[Verdict]) -> None:
        self.traffic = traffic
        registered = list(project.skills.all())
        self.described = {
            skill.name: registry.current_version(skill).behaviour.description for skill in registered
        }
        # By the key of its text, the latest verdict.
        self.settled = {
            key_of(text): (text, verdict)
            for verdict in verdicts[-MOST_VERDICTS:]
            if (text := wording(verdict.request, verdict.history)) and _stands_alone(verdict)
        }
        expected = {verdict.expected_skill for _, verdict in self.settled.values()}
        known = {*self.described, *traffic.numbers, *traffic.on_offer, *expected}
        self.skills = sorted(
            known,
            key=lambda name: (name not in expected, -traffic.plans[name], name not in self.described, name),
        )[:MOST_SKILLS] or [NO_SKILL]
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
            texts.shape(f"{texts.spelled_out(name)} {self.described.get(name, '')}") for name in self.skills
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
            if listed := names(stored):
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

    def _lessons(self) -> Lessons:
        found = {key: (text, verdict.request, "") for key, (text, verdict) in self.settled.items()}
        wanted = self._drawn(MOST_TEXTS - len(found)) - found.keys()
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
        return Lessons([text.split() for text, _, _ in found.values()], shares, weights, offered)


def _stands_alone(verdict: Verdict) -> bool:
    return bool(verdict.history) or not texts.leans_on_history(verdict.request)
