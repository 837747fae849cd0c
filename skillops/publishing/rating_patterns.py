"""Rates many skills at once in a baseline, with patterns such as `refund_*=high`."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, risk, tool_lists
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog

SUGGESTED = "suggested"
Patterns = list[tuple[str, str]]  # (pattern, level), to rate many skills at once: `refund_*=high`


def parse(given: Iterable[str], names: Collection[str], problems: ProblemLog) -> Patterns:
    """Parse `PATTERN=LEVEL` texts. A baseline is recorded once, so a pattern with no match is an error."""
    patterns = []
    for text in given:
        pattern, _sign, level = (part.strip() for part in text.rpartition("="))
        with problems.at(field=text):
            if not (pattern and level):
                raise InvalidRequest(_("Write a rating as PATTERN=LEVEL, such as refund_*=high."))
            level = SUGGESTED if level.lower() == SUGGESTED else field_values.risk(level)
            if not any(_matches(name, pattern) for name in names):
                raise InvalidRequest(_("This pattern matches no skill in the push."))
            patterns.append((pattern, level))
    return patterns


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def level_for(manifest: Manifest, patterns: Patterns) -> str:
    """A skill's level, or empty to keep its own. The most specific pattern wins, then the higher level."""
    suggestion = tool_lists.suggested_risk(manifest.behaviour) or ("", "")
    matching = [
        (pattern == manifest.name, len(pattern.replace("*", "").replace("?", "")), risk.rank(level), level)
        for pattern, given in patterns
        if _matches(manifest.name, pattern) and (level := suggestion[0] if given == SUGGESTED else given)
    ]
    if not matching:
        return ""
    is_exact, _length, rank, level = max(matching)
    declared = manifest.behaviour.risk
    # `*=low` is meant for the rest, and not for a skill whose definition says high.
    lowers = not is_exact and declared in risk.RATINGS and rank < risk.rank(declared)
    return "" if lowers or level not in risk.RATINGS else level
