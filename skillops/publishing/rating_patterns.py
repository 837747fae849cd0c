"""Rating many skills at once, by `PATTERN=LEVEL`."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, risk, tool_lists
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog

SUGGESTED = "suggested"
Patterns = list[tuple[str, str]]


def parse(given: Iterable[str], names: Collection[str], notes: ProblemLog) -> Patterns:
    """A baseline is recorded once, so a pattern that matches nothing is an error."""
    rules = []
    for rule in given:
        pattern, _sign, level = (part.strip() for part in rule.rpartition("="))
        with notes.at(field=rule):
            if not (pattern and level):
                raise InvalidRequest(_("Write a rating as PATTERN=LEVEL, such as refund_*=high."))
            level = SUGGESTED if level.lower() == SUGGESTED else field_values.risk(level)
            if not any(_matches(name, pattern) for name in names):
                raise InvalidRequest(_("This pattern matches no skill in the push."))
            rules.append((pattern, level))
    return rules


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def level_for(manifest: Manifest, rules: Patterns) -> str:
    """The most specific pattern wins, then the higher level. Empty leaves the skill's own."""
    suggestion = tool_lists.suggested_risk(manifest.behaviour) or ("", "")
    matching = [
        (pattern == manifest.name, len(pattern.replace("*", "").replace("?", "")), risk.rank(found), found)
        for pattern, given in rules
        if _matches(manifest.name, pattern) and (found := suggestion[0] if given == SUGGESTED else given)
    ]
    if not matching:
        return ""
    exact, _length, rank, found = max(matching)
    declared = manifest.behaviour.risk
    # `*=low` is meant for the rest, and not for a skill whose definition says high.
    lowers = not exact and declared in risk.RATINGS and rank < risk.rank(declared)
    return "" if lowers or found not in risk.RATINGS else found
