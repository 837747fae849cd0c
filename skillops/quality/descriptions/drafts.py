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
BOILERPLATE_SKILLS = 3  # a clause that this many other descriptions share is never removed
MAX_COMPARED_REQUESTS = 200  # for each skill

# Pairs of English and Chinese, indexed by `chinese`: a draft is in the description's language.
_LABELS = {Part.EXAMPLES: ("Examples: ", "示例问题："), Part.NOT_FOR: ("Not for: ", "不适用：")}
_USE_OTHER_SKILL = ("{subject} (use {skill} instead).", "{subject}（请改用 {skill}）。")
_NO_SUBJECT = ("what {skill} does", "{skill} 负责的请求")
_NO_SKILL = ("requests such as {requests}, which need no skill.", "{requests}这类无需调用技能的请求。")


@dataclass(frozen=True)
class DescriptionDraft:
    description: str
    dropped: list[DroppedClause]  # the clauses removed as belonging to a neighbour
    examples: list[str]  # the requests added as examples
    takes_from: dict[str, int]  # wrongly taken requests, by the right skill; "" is no skill
    confirmed: int  # how many requests are confirmed as this skill's


def draft(
    skill: Manifest, catalogue: Mapping[str, Manifest], confirmed: Sequence[ConfirmedRequest]
) -> DescriptionDraft:
    old_text = skill.behaviour.description
    own_requests = [row for row in confirmed if row.expected == skill.name]
    misrouted = [row for row in confirmed if row.expected != skill.name]
    takes_from = dict(Counter(row.expected for row in misrouted).most_common())
    neighbours = [catalogue[name] for name in takes_from if name in catalogue][:MAX_NEIGHBOURS]
    chinese = sentences.is_chinese(old_text or " ".join(row.request for row in confirmed))

    owner_of = _clause_owner(skill, neighbours, catalogue, own_requests, misrouted)
    parsed, dropped = clauses.remove_foreign_clauses(sentences.parse(old_text), owner_of)
    examples = _pick_examples(own_requests, _join(parsed), chinese, MAX_EXAMPLES)
    if examples:
        parsed = _add_to_section(parsed, Part.EXAMPLES, quoting.quote_all(examples, chinese), chinese)
    not_for_text = "".join(sentence.text for sentence in parsed if Part.NOT_FOR in sentence.parts)
    for peer in neighbours:
        if quoting.comparable(peer.name) not in quoting.comparable(not_for_text):
            line = _USE_OTHER_SKILL[chinese].format(subject=_short_subject(peer, chinese), skill=peer.name)
            parsed = _add_to_section(parsed, Part.NOT_FOR, line, chinese)
    need_no_skill = [row for row in misrouted if not row.expected]
    if no_skill_examples := _pick_examples(need_no_skill, not_for_text, chinese, limit=2):
        line = _NO_SKILL[chinese].format(requests=quoting.quote_all(no_skill_examples, chinese))
        parsed = _add_to_section(parsed, Part.NOT_FOR, line, chinese)
    return DescriptionDraft(_join(parsed).strip(), dropped, examples, takes_from, len(own_requests))


def _clause_owner(
    skill: Manifest,
    neighbours: list[Manifest],
    catalogue: Mapping[str, Manifest],
    own_requests: list[ConfirmedRequest],
    misrouted: list[ConfirmedRequest],
) -> clauses.ClauseOwner:
    """A function that tells which neighbour a clause of this skill's description belongs to, if any."""

    def term_sets(manifest: Manifest, requests: list[ConfirmedRequest]) -> list[frozenset[str]]:
        texts = [request.request for request in requests if request.expected == manifest.name]
        names = f"{manifest.name} {manifest.details.display_name or ''}"
        return [terms.extract(text) for text in (names, *texts[:MAX_COMPARED_REQUESTS])]

    purposes = {name: checks.analyse(peer.behaviour.description).terms for name, peer in catalogue.items()}
    own_terms = term_sets(skill, own_requests)
    neighbour_terms = {peer.name: [purposes[peer.name], *term_sets(peer, misrouted)] for peer in neighbours}
    taken_terms = {term for row in misrouted[:MAX_COMPARED_REQUESTS] for term in terms.extract(row.request)}

    def owner(clause: str, sentence: str) -> str:
        words = terms.extract(clause)
        # Keep a sentence that shares no term with the wrongly taken requests: it did not attract them.
        if not (words and neighbour_terms and taken_terms & terms.extract(sentence)):
            return ""

        def share(texts: list[frozenset[str]]) -> float:
            return max(len(words & text) for text in texts) / len(words)

        shares = {name: share(texts) for name, texts in neighbour_terms.items()}
        best_skill = max(shares, key=shares.__getitem__)
        if shares[best_skill] < MIN_SHARED_TERMS or shares[best_skill] <= share(own_terms):
            return ""
        skills_with_clause = sum(words <= purpose for name, purpose in purposes.items() if name != skill.name)
        return best_skill if skills_with_clause < BOILERPLATE_SKILLS else ""

    return owner


def _pick_examples(requests: list[ConfirmedRequest], existing: str, chinese: bool, limit: int) -> list[str]:
    """Distinct requests to quote. Requests that are not cases come first, then mis-routed requests.

    Quoting a case makes the eval's score too high.
    """

    def rank(text: str, row: ConfirmedRequest) -> tuple[bool, ...]:
        other_language = sentences.is_chinese(text) != chinese
        return row.case_id is not None, row.chosen == row.expected, quoting.ELLIPSIS in text, other_language

    quotable = [(text, row) for row in requests if (text := quoting.as_example(row.request))]
    picks: list[str] = []
    already_quoted = quoting.comparable(existing)
    for text, _row in sorted(quotable, key=lambda pair: rank(*pair)):
        words = terms.extract(text)
        repeats = any(len(words & terms.extract(pick)) > MIN_SHARED_TERMS * len(words) for pick in picks)
        if words and not repeats and quoting.comparable(text) not in already_quoted:
            picks.append(text)
        if len(picks) == limit:
            break
    return picks


def _short_subject(peer: Manifest, chinese: bool) -> str:
    """A few words for what another skill does. More words would attract its requests to this skill."""
    parsed = sentences.parse(peer.behaviour.description)
    purposes = [sentence.text for sentence in parsed if Part.DOES in sentence.parts]
    opening = clauses.split(purposes[0])[0][1].strip(" \n.。") if purposes else ""
    title = peer.details.display_name or ""
    for subject in (title, opening) if chinese else (title, peer.name.replace("_", " ").replace("-", " ")):
        if 0 < len(subject) <= 40 and sentences.is_chinese(subject) == chinese and subject != peer.name:
            return subject
    return _NO_SUBJECT[chinese].format(skill=peer.name)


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
