"""What is wrong with the live descriptions. docs/concepts/evals.md defines the measure of overlap."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from skillops.accounts.models import Project
from skillops.quality.text import sentences, terms
from skillops.quality.text.sentences import Part
from skillops.registry import live_catalogue

OVERLAP_THRESHOLD = 0.6
# A shorter description counts as this long, or "Lists files" would lie inside every long one.
MIN_TERMS = 6
# A term that more than this many descriptions have, and more than this share, says little of any of them.
FEW_HOLDERS, COMMON_SHARE, COMMON_WEIGHT = 5, 0.1, 0.25
MAX_ANALYSED_LENGTH = 10_000  # characters of a description
MAX_OVERLAPS = 10  # of one skill


@dataclass(frozen=True)
class Analysis:
    claim: str
    terms: frozenset[str]
    lacks: list[Part]


@dataclass(frozen=True)
class Overlap:
    skill: str
    share: float
    mine: Analysis
    theirs: Analysis

    @property
    def shared_words(self) -> list[str]:
        return terms.as_written(self.mine.claim, self.theirs.terms)


@dataclass(frozen=True)
class Warnings:
    skill: str
    lacks: list[Part]
    overlaps: list[Overlap]  # the greatest first

    def __bool__(self) -> bool:
        return bool(self.lacks or self.overlaps)


def live_descriptions(project: Project) -> dict[str, str]:
    return {one.name: one.behaviour.description for one in live_catalogue.live_manifests(project)}


class _TermIndex:
    def __init__(self, descriptions: Mapping[str, str]) -> None:
        self.readings = {name: analyse(text) for name, text in descriptions.items()}
        self.holders: dict[str, list[str]] = defaultdict(list)
        for name, reading in self.readings.items():
            for term in reading.terms:
                self.holders[term].append(name)
        most = max(FEW_HOLDERS, COMMON_SHARE * len(descriptions))
        self.common = {term for term, names in self.holders.items() if len(names) > most}
        self.sizes = {name: self.size(reading.terms) for name, reading in self.readings.items()}

    def size(self, held: frozenset[str]) -> float:
        return len(held - self.common) + COMMON_WEIGHT * len(held & self.common)

    def warnings(self, name: str, mine: Analysis) -> Warnings:
        sharing = Counter(other for term in mine.terms for other in self.holders.get(term, ()))
        size, over = self.size(mine.terms), []
        for other, count in sharing.items():
            shorter, longer = sorted((size, self.sizes[other]))
            whole = max(shorter, min(longer, MIN_TERMS))
            if other != name and count / whole > OVERLAP_THRESHOLD:
                over.append((-self.size(mine.terms & self.readings[other].terms) / whole, other))
        greatest = [pair for pair in sorted(over) if -pair[0] > OVERLAP_THRESHOLD][:MAX_OVERLAPS]
        overlaps = [Overlap(other, -share, mine, self.readings[other]) for share, other in greatest]
        return Warnings(name, mine.lacks, overlaps)


def check_all(descriptions: Mapping[str, str]) -> list[Warnings]:
    """For each skill, the worst first."""
    catalogue = _TermIndex(descriptions)
    found = [catalogue.warnings(name, reading) for name, reading in catalogue.readings.items()]
    return sorted(
        found, key=lambda one: (-(one.overlaps[0].share if one.overlaps else 0), -len(one.lacks), one.skill)
    )


def check(name: str, description: str, descriptions: Mapping[str, str]) -> Warnings:
    """For a description that need not be live."""
    return _TermIndex(descriptions).warnings(name, analyse(description))


def analyse(description: str) -> Analysis:
    return _analyse(description[:MAX_ANALYSED_LENGTH])


@lru_cache(maxsize=1024)
def _analyse(description: str) -> Analysis:
    claim = terms.stated_purpose(description)
    return Analysis(claim, terms.extract(claim), sentences.missing_parts(description))
