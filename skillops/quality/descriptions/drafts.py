"""A better description, from confirmed requests and mis-routes. No model writes it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from skillops.definitions.manifest import Manifest
from skillops.quality.descriptions import checks, clauses
from skillops.quality.descriptions.clauses import DroppedClause
from skillops.quality.descriptions.evidence import ConfirmedRequest
from skillops.quality.text import quoting, terms
from skillops.quality.text import sentences as parts
from skillops.quality.text.sentences import Part, Sentence

MAX_EXAMPLES = 3
MAX_NEIGHBOURS = 5
MIN_SHARED_TERMS = 0.6  # of a clause's terms, found in one text of the other skill
BOILERPLATE_SKILLS = 3  # other descriptions that hold the whole clause
MAX_COMPARED_REQUESTS = 200  # requests on each side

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
    takes_from: dict[str, int]  # requests by the skill that should have had them; "" is none
    confirmed: int  # requests that are its own


def draft(
    skill: Manifest, live: Mapping[str, Manifest], confirmed: Sequence[ConfirmedRequest]
) -> DescriptionDraft:
    old = skill.behaviour.description
    own = [one for one in confirmed if one.expected == skill.name]
    taken = [one for one in confirmed if one.expected != skill.name]
    takes_from = dict(Counter(one.expected for one in taken).most_common())
    neighbours = [live[name] for name in takes_from if name in live][:MAX_NEIGHBOURS]
    chinese = parts.is_chinese(old or " ".join(one.request for one in confirmed))

    sentences, dropped = clauses.remove_foreign_clauses(
        parts.parse(old), _clause_owner(skill, neighbours, live, own, taken)
    )
    examples = _pick_examples(own, _join(sentences), chinese, MAX_EXAMPLES)
    if examples:
        sentences = _add_to_section(sentences, Part.EXAMPLES, quoting.quote_all(examples, chinese), chinese)
    ruled_out = "".join(one.text for one in sentences if Part.NOT_FOR in one.parts)
    for other in neighbours:
        if quoting.comparable(other.name) not in quoting.comparable(ruled_out):
            line = _USE_OTHER_SKILL[chinese].format(subject=_short_subject(other, chinese), skill=other.name)
            sentences = _add_to_section(sentences, Part.NOT_FOR, line, chinese)
    if needless := _pick_examples([one for one in taken if not one.expected], ruled_out, chinese, 2):
        line = _NO_SKILL[chinese].format(requests=quoting.quote_all(needless, chinese))
        sentences = _add_to_section(sentences, Part.NOT_FOR, line, chinese)
    return DescriptionDraft(_join(sentences).strip(), dropped, examples, takes_from, len(own))


def _clause_owner(
    skill: Manifest,
    neighbours: list[Manifest],
    live: Mapping[str, Manifest],
    own: list[ConfirmedRequest],
    taken: list[ConfirmedRequest],
) -> clauses.ClauseOwner:
    def sayings(one: Manifest, requests: list[ConfirmedRequest]) -> list[frozenset[str]]:
        said = [request.request for request in requests if request.expected == one.name][
            :MAX_COMPARED_REQUESTS
        ]
        return [terms.extract(text) for text in [f"{one.name} {one.details.display_name or ''}", *said]]

    claims = {name: checks.analyse(one.behaviour.description).terms for name, one in live.items()}
    mine = sayings(skill, own)
    theirs = {one.name: [claims[one.name], *sayings(one, taken)] for one in neighbours}

    asked = {term for one in taken[:MAX_COMPARED_REQUESTS] for term in terms.extract(one.request)}

    def owner(clause: str, sentence: str) -> str:
        words = terms.extract(clause)
        # A sentence that has no word of the requests did not draw them, however like the neighbour's it is.
        if not (words and theirs and asked & terms.extract(sentence)):
            return ""

        def share(texts: list[frozenset[str]]) -> float:
            return max(len(words & text) for text in texts) / len(words)

        best = max(theirs, key=lambda name: share(theirs[name]))
        if share(theirs[best]) < MIN_SHARED_TERMS or share(theirs[best]) <= share(mine):
            return ""
        holders = sum(words <= claim for name, claim in claims.items() if name != skill.name)
        return best if holders < BOILERPLATE_SKILLS else ""

    return owner


def _pick_examples(requests: list[ConfirmedRequest], present: str, chinese: bool, most: int) -> list[str]:
    """First those that are not cases, since quoting a case flatters the eval; then those that went astray."""

    def rank(pair: tuple[str, ConfirmedRequest]) -> tuple[bool, ...]:
        text, one = pair
        foreign = parts.is_chinese(text) != chinese
        return one.case_id is not None, one.chosen == one.expected, quoting.ELLIPSIS in text, foreign

    quotable = [(text, one) for one in requests if (text := quoting.as_example(one.request))]
    chosen: list[str] = []
    there = quoting.comparable(present)
    for text, _one in sorted(quotable, key=rank):
        words = terms.extract(text)
        repeats = any(len(words & terms.extract(other)) > MIN_SHARED_TERMS * len(words) for other in chosen)
        if words and not repeats and quoting.comparable(text) not in there:
            chosen.append(text)
        if len(chosen) == most:
            break
    return chosen


def _short_subject(other: Manifest, chinese: bool) -> str:
    """A few words for what the other skill does. More would draw its requests here again."""
    does = [one.text for one in parts.parse(other.behaviour.description) if Part.DOES in one.parts]
    opening = clauses.split(does[0])[0][1].strip(" \n.。") if does else ""
    named = other.details.display_name or ""
    for subject in (named, opening) if chinese else (named, other.name.replace("_", " ").replace("-", " ")):
        if 0 < len(subject) <= 40 and parts.is_chinese(subject) == chinese and subject != other.name:
            return subject
    return _NO_SUBJECT[chinese].format(skill=other.name)


def _add_to_section(sentences: list[Sentence], part: Part, text: str, chinese: bool) -> list[Sentence]:
    """At the end of the part's section, or in a new one. Examples go before what is ruled out."""
    places = [place for place, one in enumerate(sentences) if one.section == part]
    closing = [place for place, one in enumerate(sentences) if one.label and one.section == Part.NOT_FOR]
    at = places[-1] + 1 if places else (closing or [len(sentences)])[0]
    label = "" if places else _LABELS[part][chinese]
    before, space = sentences[:at], "\n"
    if before:
        last = before[-1]
        body = last.text.rstrip()
        if not places:
            joint = "\n"
        elif body.lstrip().startswith(("- ", "* ")):
            joint = f"\n{body.lstrip()[:2]}"
        else:
            joint = "" if not body or (chinese and not body[-1].isascii()) else " "
        space = last.text[len(body) :] or "\n"
        before[-1] = replace(last, text=body + joint)
    return [*before, Sentence(label, text + space, frozenset({part}), part), *sentences[at:]]


def _join(sentences: list[Sentence]) -> str:
    return "".join(one.label + one.text for one in sentences)
