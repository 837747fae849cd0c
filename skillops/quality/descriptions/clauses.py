"""Splitting a description into clauses and examples, and removing those that belong to another skill."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from skillops.quality.text.sentences import QUOTED, Part, Sentence

_BETWEEN_CLAUSES = r"[,;，；、]\s*(?:(?:and|or)\s+|或者?|以及|并且?)?|\s(?:and|or)\s+|或者?|以及|和"
_BETWEEN_EXAMPLES = r"[;；、]\s*|\s[/|]\s|(?<=[”\"」'’])(?:,?\s(?:and|or)\s|[,，或和]\s*|\s*(?=[“\"「]))"
# The words that introduce a list, which stay even if its first item is removed. Examples have none.
_LIST_OPENING = re.compile(
    r"\s*(?:[-*•]\s+)?(?:[^\"“「]{0,80}?(?:\basks?(?: about| for)?\s|\bwants? to\s|e\.g\.,?\s|such as\s"
    r"|for example,?\s|询问|例如|比如)|use (?:it |this )?(?:when|for)\s|适用于|当?用户)?",
    re.I,
)
_SENTENCE_END = re.compile(r"(?:时(?:使用|调用)\w{0,4})?[.?!。？！,;，；(（\s]{0,20}\Z")
# Outside the examples, a rule for calling the skill is never removed, even if another skill has the same one.
_CALLING_RULE = re.compile(
    r"\b(?:must|only|never|always|requires?|required|confirm\w*)\b|须|仅|只[由能有]|确认", re.I
)

# Takes a clause and its sentence. Returns the other skill that the clause belongs to, or "".
ClauseOwner = Callable[[str, str], str]


@dataclass(frozen=True)
class DroppedClause:
    text: str
    skill: str  # the skill that it belongs to


def remove_foreign_clauses(
    sentences: list[Sentence], owner_of: ClauseOwner
) -> tuple[list[Sentence], list[DroppedClause]]:
    """The sentences without other skills' clauses, and the clauses removed.

    The first clause that says what the skill does always stays.
    """
    kept: list[Sentence] = []
    dropped: list[DroppedClause] = []
    first_purpose = next((sentence for sentence in sentences if Part.DOES in sentence.parts), None)
    label = ""  # a label, such as "Examples: ", passes from a removed sentence to the next of its section
    for sentence in sentences:
        label = sentence.label or (label if sentence.section else "")
        text = sentence.text
        if sentence.parts and Part.NOT_FOR not in sentence.parts:
            text = _prune_sentence(sentence, owner_of, dropped, keep_first=sentence is first_purpose)
        if text or not sentence.text:  # a label with no text under it stays
            kept.append(replace(sentence, label=label, text=text))
            label = ""
        elif kept and "\n" in (space := sentence.text[len(sentence.text.rstrip()) :]):
            kept[-1] = replace(kept[-1], text=kept[-1].text.rstrip() + space)  # keep the line break
    return kept, dropped


def split(text: str, *, examples: bool = False) -> list[tuple[str, str]]:
    """Return (separator before it, clause) for each clause. Quotations and brackets are never split."""
    pattern = _BETWEEN_EXAMPLES if examples else _BETWEEN_CLAUSES
    pairs, separator, start = [], "", 0
    for match in re.finditer(f"(?P<between>{pattern})|{QUOTED}|[(（][^()（）]{{0,200}}[)）]", text):
        if match["between"] is not None and match.start() > start:
            pairs.append((separator, text[start : match.start()]))
            separator, start = match[0], match.end()
    return [*pairs, (separator, text[start:])]


def _prune_sentence(
    sentence: Sentence, owner_of: ClauseOwner, dropped: list[DroppedClause], *, keep_first: bool
) -> str:
    is_examples = sentence.section == Part.EXAMPLES
    opening, ending = _LIST_OPENING.match(sentence.text), _SENTENCE_END.search(sentence.text)
    assert opening and ending  # both patterns match empty text
    # In a section of examples, only a bullet is an opening. Any words belong to the first example.
    is_bullet = re.fullmatch(r"[-*•\s]*", opening[0])
    prefix = opening[0] if is_bullet or not is_examples else ""
    body = sentence.text[len(prefix) : max(len(prefix), ending.start())]
    kept_pairs = []
    for index, (separator, clause) in enumerate(split(body, examples=is_examples)):
        stays = (keep_first and index == 0) or (not is_examples and _CALLING_RULE.search(clause))
        if not stays and (skill := owner_of(clause, sentence.text)):
            dropped.append(DroppedClause(clause.strip(), skill))
        else:
            kept_pairs.append((separator, clause))
    if not kept_pairs:
        return ""
    rest = "".join(separator + clause for separator, clause in kept_pairs[1:])
    return prefix + kept_pairs[0][1] + rest + sentence.text[len(prefix) + len(body) :]
