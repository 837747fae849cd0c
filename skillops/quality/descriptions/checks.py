"""Warns when a description lacks a part, such as examples, or overlaps another skill's description.

The overlap of two descriptions is the share of the shorter description's terms that the longer has too.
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
# A description counts as having at least this many terms, or "Lists files" would overlap every long one.
MIN_TERMS = 6
# A term counts as only COMMON_WEIGHT if more than both this count and this share of descriptions have it.
COMMON_COUNT, COMMON_SHARE, COMMON_WEIGHT = 5, 0.1, 0.25
MAX_ANALYSED_LENGTH = 10_000  # characters of a description
MAX_OVERLAPS = 10  # reported for one skill


@dataclass(frozen=True)
class Analysis:
    purpose: str  # the description without its labels and its "not for" sentences
    terms: frozenset[str]  # the purpose's stemmed words, without stop words
    lacks: list[Part]


@dataclass(frozen=True)
class Overlap:
    skill: str  # the other skill
    share: float  # the overlap, from 0 to 1
    analysis: Analysis  # of the description being checked
    other_analysis: Analysis

    @property
    def shared_words(self) -> list[str]:
        return terms.as_written(self.analysis.purpose, self.other_analysis.terms)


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
        self.common_terms = {term for term, names in self.skills_by_term.items() if len(names) > common_above}
        self.sizes = {name: self.size(analysis.terms) for name, analysis in self.analyses.items()}

    def size(self, term_set: frozenset[str]) -> float:
        """The number of terms, with the common ones counting for less."""
        return len(term_set - self.common_terms) + COMMON_WEIGHT * len(term_set & self.common_terms)

    def warnings(self, name: str, analysis: Analysis) -> Warnings:
        shared_counts = Counter(peer for term in analysis.terms for peer in self.skills_by_term.get(term, ()))
        size, overlaps = self.size(analysis.terms), []
        for peer, count in shared_counts.items():
            shorter, longer = sorted((size, self.sizes[peer]))
            denominator = max(shorter, min(longer, MIN_TERMS))
            if peer != name and count / denominator > OVERLAP_THRESHOLD:  # a cheap upper bound
                share = self.size(analysis.terms & self.analyses[peer].terms) / denominator
                if share > OVERLAP_THRESHOLD:
                    overlaps.append(Overlap(peer, share, analysis, self.analyses[peer]))
        overlaps.sort(key=lambda overlap: (-overlap.share, overlap.skill))
        return Warnings(name, analysis.lacks, overlaps[:MAX_OVERLAPS])


def check_all(descriptions: Mapping[str, str]) -> list[Warnings]:
    """The warnings of every skill, the worst first."""
    index = _TermIndex(descriptions)
    results = [index.warnings(name, analysis) for name, analysis in index.analyses.items()]
    top_share = {row.skill: row.overlaps[0].share for row in results if row.overlaps}
    return sorted(results, key=lambda row: (-top_share.get(row.skill, 0), -len(row.lacks), row.skill))


def check(name: str, description: str, descriptions: Mapping[str, str]) -> Warnings:
    """The warnings for one description, which may be a draft, compared with `descriptions`."""
    return _TermIndex(descriptions).warnings(name, analyse(description))


def analyse(description: str) -> Analysis:
    return _analyse(description[:MAX_ANALYSED_LENGTH])


@lru_cache(maxsize=1024)
def _analyse(description: str) -> Analysis:
    purpose = terms.stated_purpose(description)
    return Analysis(purpose, terms.extract(purpose), sentences.missing_parts(description))
