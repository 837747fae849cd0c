"""Taking out of a description the clauses and examples that belong to another skill."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from skillops.quality.text.sentences import QUOTED, Part, Sentence

_BETWEEN_CLAUSES = r"[,;，；、]\s*(?:(?:and|or)\s+|或者?|以及|并且?)?|\s(?:and|or)\s+|或者?|以及|和"
_BETWEEN_EXAMPLES = r"[;；、]\s*|\s[/|]\s|(?<=[”\"」'’])(?:,?\s(?:and|or)\s|[,，或和]\s*|\s*(?=[“\"「]))"
# What opens a list stays when the first item goes.
_LIST_OPENING = re.compile(
    r"\s*(?:[-*•]\s+)?(?:[^\"“「]{0,80}?(?:\basks?(?: about| for)?\s|\bwants? to\s|e\.g\.,?\s|such as\s"
    r"|for example,?\s|询问|例如|比如)|use (?:it |this )?(?:when|for)\s|适用于|当?用户)?",
    re.I,
)
_SENTENCE_END = re.compile(r"(?:时(?:使用|调用)\w{0,4})?[.?!。？！,;，；(（\s]{0,20}\Z")
# A rule for calling the skill is its own, even where a neighbour has the same one.
_CALLING_RULE = re.compile(
    r"\b(?:must|only|never|always|requires?|required|confirm\w*)\b|须|仅|只[由能有]|确认", re.I
)

# Given a clause and its sentence, the other skill that the clause belongs to, or "".
ClauseOwner = Callable[[str, str], str]


@dataclass(frozen=True)
class DroppedClause:
    text: str
    skill: str  # that it belongs to


def remove_foreign_clauses(
    sentences: list[Sentence], owner: ClauseOwner
) -> tuple[list[Sentence], list[DroppedClause]]:
    kept: list[Sentence] = []
    dropped: list[DroppedClause] = []
    opening = next((one for one in sentences if Part.DOES in one.parts), None)
    label = ""  # of a sentence that went, for the next of its section
    for one in sentences:
        label = one.label or (label if one.section else "")
        text = one.text
        if one.parts and Part.NOT_FOR not in one.parts:
            text = _prune_sentence(one, owner, dropped, keep_first=one is opening)
        if text or not one.text:
            kept.append(replace(one, label=label, text=text))
            label = ""
        elif kept and "\n" in (space := one.text[len(one.text.rstrip()) :]):
            kept[-1] = replace(kept[-1], text=kept[-1].text.rstrip() + space)
    return kept, dropped


def split(text: str, *, examples: bool = False) -> list[tuple[str, str]]:
    """Each clause, after what separates it from the one before. A quotation is never split."""
    between = _BETWEEN_EXAMPLES if examples else _BETWEEN_CLAUSES
    found, separator, start = [], "", 0
    for match in re.finditer(f"(?P<between>{between})|{QUOTED}|[(（][^()（）]{{0,200}}[)）]", text):
        if match["between"] is not None and match.start() > start:
            found.append((separator, text[start : match.start()]))
            separator, start = match[0], match.end()
    return [*found, (separator, text[start:])]


def _prune_sentence(
    one: Sentence, owner: ClauseOwner, dropped: list[DroppedClause], *, keep_first: bool
) -> str:
    examples = one.section == Part.EXAMPLES
    opened, closed = _LIST_OPENING.match(one.text), _SENTENCE_END.search(one.text)
    assert opened
    assert closed
    lead = "" if examples and not re.fullmatch(r"[-*•\s]*", opened[0]) else opened[0]
    body = one.text[len(lead) : max(len(lead), closed.start())]
    kept = []
    for place, (separator, clause) in enumerate(split(body, examples=examples)):
        stays = (keep_first and place == 0) or (not examples and _CALLING_RULE.search(clause))
        if not stays and (skill := owner(clause, one.text)):
            dropped.append(DroppedClause(clause.strip(), skill))
        else:
            kept.append((separator, clause))
    if not kept:
        return ""
    rest = "".join(separator + clause for separator, clause in kept[1:])
    return lead + kept[0][1] + rest + one.text[len(lead) + len(body) :]
