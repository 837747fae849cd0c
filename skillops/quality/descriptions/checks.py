"""Warnings about descriptions: parts that one lacks, and other descriptions that it overlaps.

The overlap of two descriptions is the share of the shorter one's terms that the other has too.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from skillops.accounts.models import Project
from skillops.quality.text import sentences, terms
from skillops.quality.text.sentences import Part
from skillops.registry import skills

OVERLAP_THRESHOLD = 0.6
# A shorter description counts as this long, or "Lists files" would lie inside every long one.
MIN_TERMS = 6
# A term is common, and counts for less, if more than this many descriptions and more than this share have it.
COMMON_COUNT, COMMON_SHARE, COMMON_WEIGHT = 5, 0.1, 0.25
MAX_ANALYSED_LENGTH = 10_000  # characters of a description
MAX_OVERLAPS = 10  # of one skill


@dataclass(frozen=True)
class Analysis:
    purpose: str  # see `terms.stated_purpose`
    terms: frozenset[str]
    lacks: list[Part]


@dataclass(frozen=True)
class Overlap:
    skill: str
    share: float
    own: Analysis
    other: Analysis

    @property
    def shared_words(self) -> list[str]:
        return terms.as_written(self.own.purpose, self.other.terms)


@dataclass(frozen=True)
class Warnings:
    skill: str
    lacks: list[Part]
    overlaps: list[Overlap]  # the greatest first

    def __bool__(self) -> bool:
        return bool(self.lacks or self.overlaps)


def live_descriptions(project: Project) -> dict[str, str]:
    return {skill.name: skill.behaviour.description for skill in skills.live_manifests(project)}


class _TermIndex:
    """The descriptions' terms, indexed so that overlaps are found without comparing every pair."""

    def __init__(self, descriptions: Mapping[str, str]) -> None:
        self.analyses = {name: analyse(text) for name, text in descriptions.items()}
        self.skills_by_term: dict[str, list[str]] = defaultdict(list)
        for name, analysis in self.analyses.items():
            for term in analysis.terms:
                self.skills_by_term[term].append(name)
        common_above = max(COMMON_COUNT, COMMON_SHARE * len(descriptions))
        self.common = {term for term, names in self.skills_by_term.items() if len(names) > common_above}
        self.sizes = {name: self.size(analysis.terms) for name, analysis in self.analyses.items()}

    def size(self, some_terms: frozenset[str]) -> float:
        """The number of terms, with the common ones counting for less."""
        return len(some_terms - self.common) + COMMON_WEIGHT * len(some_terms & self.common)

    def warnings(self, name: str, own: Analysis) -> Warnings:
        shared_counts = Counter(other for term in own.terms for other in self.skills_by_term.get(term, ()))
        size, overlaps = self.size(own.terms), []
        for other, count in shared_counts.items():
            shorter, longer = sorted((size, self.sizes[other]))
            denominator = max(shorter, min(longer, MIN_TERMS))
            if other != name and count / denominator > OVERLAP_THRESHOLD:  # a cheap upper bound of the share
                share = self.size(own.terms & self.analyses[other].terms) / denominator
                if share > OVERLAP_THRESHOLD:
                    overlaps.append(Overlap(other, share, own, self.analyses[other]))
        overlaps.sort(key=lambda overlap: (-overlap.share, overlap.skill))
        return Warnings(name, own.lacks, overlaps[:MAX_OVERLAPS])


def check_all(descriptions: Mapping[str, str]) -> list[Warnings]:
    """The warnings of every skill, the worst first."""
    index = _TermIndex(descriptions)
    found = [index.warnings(name, analysis) for name, analysis in index.analyses.items()]
    greatest = {one.skill: one.overlaps[0].share for one in found if one.overlaps}
    return sorted(found, key=lambda one: (-greatest.get(one.skill, 0), -len(one.lacks), one.skill))


def check(name: str, description: str, descriptions: Mapping[str, str]) -> Warnings:
    """The warnings of one description, which need not be live, against the others."""
    return _TermIndex(descriptions).warnings(name, analyse(description))


def analyse(description: str) -> Analysis:
    return _analyse(description[:MAX_ANALYSED_LENGTH])


@lru_cache(maxsize=1024)
def _analyse(description: str) -> Analysis:
    purpose = terms.stated_purpose(description)
    return Analysis(purpose, terms.extract(purpose), sentences.missing_parts(description))
