"""The built-in router, which matches words by TF-IDF. It sees only the catalogue, so no case can teach it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from skillops.quality.evals.catalogues import Tools
from skillops.quality.evals.models import Case
from skillops.quality.evals.scoring import Reply
from skillops.quality.text import follow_ups, tokeniser

MIN_SCORE = 0.08  # below this score, no skill is called
NOT_FOR_WEIGHT = 0.5  # the share of a match with a "not for" clause that is subtracted from the score
SCHEMA_WEIGHT = 0.3  # parameters say less about a skill's purpose than its description does

_NOT_FOR_MARKER = (
    r"(?:\b(?:not (?:(?:to be used|intended|meant|suitable) )?for|(?:do not|don['’]t|never) use"
    r"|when not to use)\b|不适用于?|不适合|不[要应能可]?用于|(?:请勿|不要|何时不|何时不要)(?:使用|用于|调用))"
)
# A "not for" heading covers its line and the list below. Other markers cover the rest of their sentence.
_NOT_FOR = re.compile(
    rf"{_NOT_FOR_MARKER}[^\n:：.。]{{0,20}}[:：]\**[ \t]*\n?(.*(?:\n[ \t]*(?:[-*•]|\d+[.、]).*)*)"
    rf"|^#+[ \t]*{_NOT_FOR_MARKER}.*((?:\n(?!#).*)*)"
    rf"|{_NOT_FOR_MARKER}([^\n。;；]*?(?:[。;；]|\.(?=\s)|$))",
    re.IGNORECASE | re.MULTILINE,
)
_CLAUSE = re.compile(r"[\n。！？!?;；:：，、]|[.,]\s")
# Stop words count only in word pairs. They are listed, since a small catalogue cannot show them by IDF.
_STOP_WORDS = frozenset(
    tokeniser.split(
        "a an the i me my you your we it its is are was be am do does did can could will would to of for in "
        "on at and or with this that there s t please what how 0 的了吗呢吧啊我你是个一这那下帮请"
    )
)

Vector = dict[str, float]  # each term's weight


def split_not_for(description: str) -> tuple[str, str]:
    """Split a description into what the skill is for, and what it is not for."""
    not_for = (part for match in _NOT_FOR.findall(description) for part in match if part)
    return _NOT_FOR.sub("\n", description), "\n".join(not_for)


class OfflineRouter:
    """Scores a skill by the request's cosine to its whole definition and to its closest clause.

    A match with a clause that says what the skill is not for lowers the score.
    """

    def __init__(self, tools: Tools) -> None:
        self.names = list(tools)  # of the skills
        purposes: dict[str, list[Vector]] = {}
        exclusions: dict[str, list[Vector]] = {}
        definitions: dict[str, Vector] = {}
        for name, tool in tools.items():
            for_text, not_for_text = split_not_for(tool["description"])
            purposes[name] = _clauses(f"{tokeniser.split_camel_case(name)}\n{for_text}")
            exclusions[name] = _clauses(not_for_text)
            schema = _terms(" ".join(_schema_words(tool["parameters"])))
            definitions[name] = dict.fromkeys(schema, SCHEMA_WEIGHT)
            definitions[name] |= {term: 1 for clause in purposes[name] for term in clause}
        self._skill_counts = Counter(term for vector in definitions.values() for term in vector)
        # By term, each vector that has it, as ((skill, part, clause number), weight).
        self._postings = defaultdict[str, list[tuple[tuple[str, str, int], float]]](list)
        for name in tools:
            parts = {"whole": [definitions[name]], "for": purposes[name], "not_for": exclusions[name]}
            for part, vectors in parts.items():
                for number, vector in enumerate(vectors):
                    for term, weight in self._weigh(vector).items():
                        self._postings[term].append(((name, part, number), weight))

    def route(self, case: Case) -> Reply:
        cosines = defaultdict[tuple[str, str, int], float](float)
        for term, weight in self._weigh(_terms(follow_ups.with_history(case.request, case.history))).items():
            for vector_id, skill_weight in self._postings.get(term, ()):
                cosines[vector_id] += weight * skill_weight
        best = defaultdict[tuple[str, str], float](float)
        for (name, part, _number), cosine in cosines.items():
            best[name, part] = max(best[name, part], cosine)
        scores = {
            name: (best[name, "whole"] + best[name, "for"]) / 2 - NOT_FOR_WEIGHT * best[name, "not_for"]
            for name in sorted(self.names)
            if not case.candidates or name in case.candidates
        }
        chosen = max(scores, key=scores.__getitem__, default="")
        return Reply(chosen if scores.get(chosen, 0) >= MIN_SCORE else "")

    def _weigh(self, vector: Vector) -> Vector:
        """The vector weighted by how few skills have each term, and scaled to length 1."""
        weighted = {
            term: weight * math.log(1 + (1 + len(self.names)) / max(1, self._skill_counts[term]))
            for term, weight in vector.items()
        }
        length = math.hypot(*weighted.values())
        return {term: weight / length for term, weight in weighted.items()}


def _terms(text: str) -> Vector:
    """The stemmed words and the pairs of neighbouring words, each with weight 1."""
    words = [raw if raw in _STOP_WORDS else tokeniser.stem(raw) for raw in tokeniser.split_normalised(text)]
    pairs = (" ".join(pair) for pair in pairwise(words) if not _STOP_WORDS.issuperset(pair))
    return dict.fromkeys([*(word for word in words if word not in _STOP_WORDS), *pairs], 1)


def _clauses(text: str) -> list[Vector]:
    return [terms for clause in _CLAUSE.split(text) if (terms := _terms(clause))]


def _schema_words(schema: Any) -> Iterator[str]:
    """The names, descriptions and enum values in a JSON Schema."""
    if not isinstance(schema, dict):
        return
    properties, choices = schema.get("properties"), schema.get("enum")
    texts = [schema.get("description"), *(choices if isinstance(choices, list) else ())]
    yield from (text for text in texts if isinstance(text, str))
    yield from _schema_words(schema.get("items"))
    for name, inner in properties.items() if isinstance(properties, dict) else ():
        yield tokeniser.split_camel_case(name)
        yield from _schema_words(inner)
