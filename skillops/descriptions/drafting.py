"""A better description, from confirmed requests and mis-routes. No model writes it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from skillops.definitions.manifest import Manifest
from skillops.descriptions import checking, parts, pruning, quoting, terms
from skillops.descriptions.evidence import Confirmed
from skillops.descriptions.parts import Part, Sentence
from skillops.descriptions.pruning import Dropped

EXAMPLES = 3
NEIGHBOURS = 5
BELONGS = 0.6  # of a clause's terms, found in one text of the other skill
BOILERPLATE = 3  # other descriptions that hold the whole clause
COMPARED = 200  # requests on each side

# In the description's language, not the reader's: English, then Chinese.
_LABELS = {Part.EXAMPLES: ("Examples: ", "示例问题："), Part.NOT_FOR: ("Not for: ", "不适用：")}
_ELSEWHERE = ("{subject} (use {skill} instead).", "{subject}（请改用 {skill}）。")
_NO_SUBJECT = ("what {skill} does", "{skill} 负责的请求")
_NO_SKILL = ("requests such as {requests}, which need no skill.", "{requests}这类无需调用技能的请求。")


@dataclass(frozen=True)
class Draft:
    description: str
    dropped: list[Dropped]
    examples: list[str]
    takes_from: dict[str, int]  # requests by the skill that should have had them; "" is none
    confirmed: int  # requests that are its own


def draft(skill: Manifest, live: Mapping[str, Manifest], confirmed: Sequence[Confirmed]) -> Draft:
    old = skill.behaviour.description
    own = [one for one in confirmed if one.expected == skill.name]
    taken = [one for one in confirmed if one.expected != skill.name]
    takes_from = dict(Counter(one.expected for one in taken).most_common())
    neighbours = [live[name] for name in takes_from if name in live][:NEIGHBOURS]
    chinese = parts.is_chinese(old or " ".join(one.request for one in confirmed))

    sentences, dropped = pruning.prune(parts.sentences(old), _owner(skill, neighbours, live, own, taken))
    examples = _examples(own, _spelled(sentences), chinese, EXAMPLES)
    if examples:
        sentences = _added(sentences, Part.EXAMPLES, quoting.listed(examples, chinese), chinese)
    ruled_out = "".join(one.text for one in sentences if Part.NOT_FOR in one.parts)
    for other in neighbours:
        if quoting.wording(other.name) not in quoting.wording(ruled_out):
            line = _ELSEWHERE[chinese].format(subject=_subject(other, chinese), skill=other.name)
            sentences = _added(sentences, Part.NOT_FOR, line, chinese)
    if needless := _examples([one for one in taken if not one.expected], ruled_out, chinese, 2):
        line = _NO_SKILL[chinese].format(requests=quoting.listed(needless, chinese))
        sentences = _added(sentences, Part.NOT_FOR, line, chinese)
    return Draft(_spelled(sentences).strip(), dropped, examples, takes_from, len(own))


def _owner(
    skill: Manifest,
    neighbours: list[Manifest],
    live: Mapping[str, Manifest],
    own: list[Confirmed],
    taken: list[Confirmed],
) -> pruning.Owner:
    def sayings(one: Manifest, requests: list[Confirmed]) -> list[frozenset[str]]:
        said = [request.request for request in requests if request.expected == one.name][:COMPARED]
        return [terms.of(text) for text in [f"{one.name} {one.details.display_name or ''}", *said]]

    claims = {name: checking.read(one.behaviour.description).terms for name, one in live.items()}
    mine = sayings(skill, own)
    theirs = {one.name: [claims[one.name], *sayings(one, taken)] for one in neighbours}

    asked = {term for one in taken[:COMPARED] for term in terms.of(one.request)}

    def owner(clause: str, sentence: str) -> str:
        words = terms.of(clause)
        # A sentence that has no word of the requests did not draw them, however like the neighbour's it is.
        if not (words and theirs and asked & terms.of(sentence)):
            return ""

        def share(texts: list[frozenset[str]]) -> float:
            return max(len(words & text) for text in texts) / len(words)

        best = max(theirs, key=lambda name: share(theirs[name]))
        if share(theirs[best]) < BELONGS or share(theirs[best]) <= share(mine):
            return ""
        holders = sum(words <= claim for name, claim in claims.items() if name != skill.name)
        return best if holders < BOILERPLATE else ""

    return owner


def _examples(requests: list[Confirmed], present: str, chinese: bool, most: int) -> list[str]:
    """First those that are not cases, since quoting a case flatters the eval; then those that went astray."""

    def rank(pair: tuple[str, Confirmed]) -> tuple[bool, ...]:
        text, one = pair
        foreign = parts.is_chinese(text) != chinese
        return one.case_id is not None, one.chosen == one.expected, quoting.GAP in text, foreign

    quotable = [(text, one) for one in requests if (text := quoting.example(one.request))]
    chosen: list[str] = []
    there = quoting.wording(present)
    for text, _one in sorted(quotable, key=rank):
        words = terms.of(text)
        repeats = any(len(words & terms.of(other)) > BELONGS * len(words) for other in chosen)
        if words and not repeats and quoting.wording(text) not in there:
            chosen.append(text)
        if len(chosen) == most:
            break
    return chosen


def _subject(other: Manifest, chinese: bool) -> str:
    """A few words for what the other skill does. More would draw its requests here again."""
    does = [one.text for one in parts.sentences(other.behaviour.description) if Part.DOES in one.parts]
    opening = pruning.clauses(does[0])[0][1].strip(" \n.。") if does else ""
    named = other.details.display_name or ""
    for subject in (named, opening) if chinese else (named, other.name.replace("_", " ").replace("-", " ")):
        if 0 < len(subject) <= 40 and parts.is_chinese(subject) == chinese and subject != other.name:
            return subject
    return _NO_SUBJECT[chinese].format(skill=other.name)


def _added(sentences: list[Sentence], part: Part, text: str, chinese: bool) -> list[Sentence]:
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


def _spelled(sentences: list[Sentence]) -> str:
    return "".join(one.label + one.text for one in sentences)
