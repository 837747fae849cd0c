"""Drafting a better description from confirmed requests and mis-routes, by rules and without a model.

A skill's neighbours are the skills whose requests it wrongly took.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from skillops.definitions.manifest import Manifest
from skillops.quality.descriptions import checks, clauses
from skillops.quality.descriptions.clauses import DroppedClause
from skillops.quality.descriptions.evidence import ConfirmedRequest
from skillops.quality.text import quoting, sentences, terms
from skillops.quality.text.sentences import Part, Sentence

MAX_EXAMPLES = 3
MAX_NEIGHBOURS = 5
MIN_SHARED_TERMS = 0.6  # a clause is a neighbour's if one of that skill's texts has this share of its terms
BOILERPLATE_SKILLS = 3  # a clause that this many other descriptions have is nobody's
MAX_COMPARED_REQUESTS = 200  # for each skill

# In the description's language, not the reader's: English, then Chinese.
_LABELS = {Part.EXAMPLES: ("Examples: ", "示例问题："), Part.NOT_FOR: ("Not for: ", "不适用：")}
_USE_OTHER_SKILL = ("{subject} (use {skill} instead).", "{subject}（请改用 {skill}）。")
_NO_SUBJECT = ("what {skill} does", "{skill} 负责的请求")
_NO_SKILL = ("requests such as {requests}, which need no skill.", "{requests}这类无需调用技能的请求。")


@dataclass(frozen=True)
class DescriptionDraft:
    description: str
    dropped: list[DroppedClause]
    examples: list[str]
    takes_from: dict[str, int]  # wrongly taken requests, by the right skill; "" is no skill
    confirmed: int  # how many requests are confirmed as its own


def draft(
    skill: Manifest, live: Mapping[str, Manifest], confirmed: Sequence[ConfirmedRequest]
) -> DescriptionDraft:
    old = skill.behaviour.description
    own = [known for known in confirmed if known.expected == skill.name]
    taken = [known for known in confirmed if known.expected != skill.name]
    takes_from = dict(Counter(known.expected for known in taken).most_common())
    neighbours = [live[name] for name in takes_from if name in live][:MAX_NEIGHBOURS]
    chinese = sentences.is_chinese(old or " ".join(known.request for known in confirmed))

    owner = _clause_owner(skill, neighbours, live, own, taken)
    parsed, dropped = clauses.remove_foreign_clauses(sentences.parse(old), owner)
    examples = _pick_examples(own, _join(parsed), chinese, MAX_EXAMPLES)
    if examples:
        parsed = _add_to_section(parsed, Part.EXAMPLES, quoting.quote_all(examples, chinese), chinese)
    ruled_out = "".join(sentence.text for sentence in parsed if Part.NOT_FOR in sentence.parts)
    for other in neighbours:
        if quoting.comparable(other.name) not in quoting.comparable(ruled_out):
            line = _USE_OTHER_SKILL[chinese].format(subject=_short_subject(other, chinese), skill=other.name)
            parsed = _add_to_section(parsed, Part.NOT_FOR, line, chinese)
    need_no_skill = [known for known in taken if not known.expected]
    if no_skill_examples := _pick_examples(need_no_skill, ruled_out, chinese, 2):
        line = _NO_SKILL[chinese].format(requests=quoting.quote_all(no_skill_examples, chinese))
        parsed = _add_to_section(parsed, Part.NOT_FOR, line, chinese)
    return DescriptionDraft(_join(parsed).strip(), dropped, examples, takes_from, len(own))


def _clause_owner(
    skill: Manifest,
    neighbours: list[Manifest],
    live: Mapping[str, Manifest],
    own: list[ConfirmedRequest],
    taken: list[ConfirmedRequest],
) -> clauses.ClauseOwner:
    """A function that tells which neighbour a clause of this skill's description belongs to, if any."""

    def term_sets(manifest: Manifest, requests: list[ConfirmedRequest]) -> list[frozenset[str]]:
        texts = [request.request for request in requests if request.expected == manifest.name]
        names = f"{manifest.name} {manifest.details.display_name or ''}"
        return [terms.extract(text) for text in (names, *texts[:MAX_COMPARED_REQUESTS])]

    purposes = {name: checks.analyse(manifest.behaviour.description).terms for name, manifest in live.items()}
    own_terms = term_sets(skill, own)
    neighbour_terms = {other.name: [purposes[other.name], *term_sets(other, taken)] for other in neighbours}

    taken_terms = {term for known in taken[:MAX_COMPARED_REQUESTS] for term in terms.extract(known.request)}

    def owner(clause: str, sentence: str) -> str:
        words = terms.extract(clause)
        # A sentence with no term of the wrongly taken requests did not attract them, so it stays.
        if not (words and neighbour_terms and taken_terms & terms.extract(sentence)):
            return ""

        def share(texts: list[frozenset[str]]) -> float:
            return max(len(words & text) for text in texts) / len(words)

        shares = {name: share(texts) for name, texts in neighbour_terms.items()}
        best = max(shares, key=shares.__getitem__)
        if shares[best] < MIN_SHARED_TERMS or shares[best] <= share(own_terms):
            return ""
        skills_with_clause = sum(words <= purpose for name, purpose in purposes.items() if name != skill.name)
        return best if skills_with_clause < BOILERPLATE_SKILLS else ""

    return owner


def _pick_examples(requests: list[ConfirmedRequest], existing: str, chinese: bool, limit: int) -> list[str]:
    """Distinct requests to quote, preferring those that are not cases, and then those that were mis-routed.

    Quoting a case makes the eval's score too high.
    """

    def rank(text: str, known: ConfirmedRequest) -> tuple[bool, ...]:
        foreign = sentences.is_chinese(text) != chinese
        return known.case_id is not None, known.chosen == known.expected, quoting.ELLIPSIS in text, foreign

    quotable = [(text, known) for known in requests if (text := quoting.as_example(known.request))]
    chosen: list[str] = []
    already_quoted = quoting.comparable(existing)
    for text, _known in sorted(quotable, key=lambda pair: rank(*pair)):
        words = terms.extract(text)
        repeats = any(len(words & terms.extract(other)) > MIN_SHARED_TERMS * len(words) for other in chosen)
        if words and not repeats and quoting.comparable(text) not in already_quoted:
            chosen.append(text)
        if len(chosen) == limit:
            break
    return chosen


def _short_subject(other: Manifest, chinese: bool) -> str:
    """A few words for what the other skill does. More would attract its requests to this skill again."""
    parsed = sentences.parse(other.behaviour.description)
    does = [sentence.text for sentence in parsed if Part.DOES in sentence.parts]
    opening = clauses.split(does[0])[0][1].strip(" \n.。") if does else ""
    named = other.details.display_name or ""
    for subject in (named, opening) if chinese else (named, other.name.replace("_", " ").replace("-", " ")):
        if 0 < len(subject) <= 40 and sentences.is_chinese(subject) == chinese and subject != other.name:
            return subject
    return _NO_SUBJECT[chinese].format(skill=other.name)


def _add_to_section(parsed: list[Sentence], part: Part, text: str, chinese: bool) -> list[Sentence]:
    """Add text at the end of the part's section, or in a new one. New examples go before "Not for"."""
    positions = [position for position, sentence in enumerate(parsed) if sentence.section == part]
    not_for = (at for at, start in enumerate(parsed) if start.label and start.section == Part.NOT_FOR)
    at = positions[-1] + 1 if positions else next(not_for, len(parsed))
    label = "" if positions else _LABELS[part][chinese]
    before, space = parsed[:at], "\n"
    if before:
        last = before[-1]
        body = last.text.rstrip()
        if not positions:
            separator = "\n"
        elif body.lstrip().startswith(("- ", "* ")):
            separator = f"\n{body.lstrip()[:2]}"
        else:
            separator = "" if not body or (chinese and not body[-1].isascii()) else " "
        space = last.text[len(body) :] or "\n"
        before[-1] = replace(last, text=body + separator)
    return [*before, Sentence(label, text + space, frozenset({part}), part), *parsed[at:]]


def _join(parsed: list[Sentence]) -> str:
    return "".join(sentence.label + sentence.text for sentence in parsed)
