"""How similar a text is to each skill, by TF-IDF over words and pairs of Chinese characters."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from skillops_sdk.loading.definitions import Definition

_STOP_WORDS = frozenset("a an and are can do for i in is it me my of on or please the to what you".split())  # noqa: SIM905


def _terms(text: str) -> Counter[str]:
    text = unicodedata.normalize("NFKC", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)).casefold()
    words = re.findall(r"[^\W\d_\u3400-\u9fff]{2,}", text)
    terms = Counter(re.sub(r"(?<=\w{3})(?:ing|ed|s)$", "", word) for word in words if word not in _STOP_WORDS)
    for run in re.findall(r"[\u3400-\u9fff]+", text):
        terms.update(run[index : index + 2] for index in range(max(1, len(run) - 1)))
    return terms


@lru_cache(8)
def _index(texts: tuple[str, ...]) -> tuple[dict[str, float], list[dict[str, float]]]:
    term_counts = [_terms(text) for text in texts]
    document_counts = Counter(term for terms in term_counts for term in terms)
    idf = {term: math.log(1 + len(texts) / count) for term, count in document_counts.items()}
    return idf, [_vector(terms, idf) for terms in term_counts]


def _vector(terms: Counter[str], idf: dict[str, float]) -> dict[str, float]:
    weights = {term: (1 + math.log(count)) * idf.get(term, math.log(2)) for term, count in terms.items()}
    length = math.hypot(*weights.values())
    return {term: weight / length for term, weight in weights.items()}


def text_of(skill: Definition) -> str:
    return f"{skill.name} {skill.display_name} {skill.description}"


def rank(text: str, skills: Sequence[Definition]) -> list[tuple[float, Definition]]:
    """Return each skill with its cosine similarity, the most similar first."""
    idf, vectors = _index(tuple(map(text_of, skills)))
    query = _vector(_terms(text), idf)
    scores = (sum(weight * vector.get(term, 0) for term, weight in query.items()) for vector in vectors)
    return sorted(zip(scores, skills, strict=True), key=lambda pair: -pair[0])
