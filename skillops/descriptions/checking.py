"""What is wrong with the live descriptions. docs/descriptions.md defines the measure of overlap."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from skillops.accounts.models import Project
from skillops.descriptions import parts, terms
from skillops.descriptions.parts import Part
from skillops.registry import exporting

THRESHOLD = 0.6
# A shorter description counts as this long, or "Lists files" would lie inside every long one.
FEWEST_TERMS = 6
READ = 10_000  # characters of a description
MAX_OVERLAPS = 10  # of one skill


@dataclass(frozen=True)
class Reading:
    claim: str
    terms: frozenset[str]
    lacks: list[Part]


@dataclass(frozen=True)
class Overlap:
    skill: str
    share: float
    mine: Reading
    theirs: Reading

    @property
    def shared_words(self) -> list[str]:
        return terms.phrases(self.mine.claim, self.theirs.terms)


@dataclass(frozen=True)
class Warnings:
    skill: str
    lacks: list[Part]
    overlaps: list[Overlap]  # the greatest first

    def __bool__(self) -> bool:
        return bool(self.lacks or self.overlaps)


def live(project: Project) -> dict[str, str]:
    return {one.name: one.behaviour.description for one in exporting.live(project)}


def every(descriptions: Mapping[str, str]) -> list[Warnings]:
    """For each skill, the worst first."""
    readings = {name: read(text) for name, text in descriptions.items()}
    holders = defaultdict(list)
    for name, reading in readings.items():
        for term in reading.terms:
            holders[term].append(name)
    found = []
    for name, reading in readings.items():
        shared: Counter[str] = Counter()
        for term in reading.terms:
            shared.update(holders[term])
        found.append(_warnings(name, reading, shared, readings))
    return sorted(
        found, key=lambda one: (-(one.overlaps[0].share if one.overlaps else 0), -len(one.lacks), one.skill)
    )


def one(name: str, description: str, descriptions: Mapping[str, str]) -> Warnings:
    """For a description that need not be live."""
    mine, readings = read(description), {other: read(text) for other, text in descriptions.items()}
    shared = {other: len(mine.terms & theirs.terms) for other, theirs in readings.items()}
    return _warnings(name, mine, shared, readings)


def read(description: str) -> Reading:
    return _read(description[:READ])


@lru_cache(maxsize=1024)
def _read(description: str) -> Reading:
    claim = terms.claim(description)
    return Reading(claim, terms.of(claim), parts.lacking(description))


def _warnings(
    name: str, mine: Reading, shared: Mapping[str, int], readings: Mapping[str, Reading]
) -> Warnings:
    over = []
    for other, count in shared.items():
        if count and other != name:
            shorter, longer = sorted((len(mine.terms), len(readings[other].terms)))
            if (share := count / max(shorter, min(longer, FEWEST_TERMS))) > THRESHOLD:
                over.append((-share, other))
    greatest = sorted(over)[:MAX_OVERLAPS]
    return Warnings(
        name, mine.lacks, [Overlap(other, -share, mine, readings[other]) for share, other in greatest]
    )
