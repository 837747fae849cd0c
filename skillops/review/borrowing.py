"""The words that a new description took from another skill's."""

import re

# Chinese has no spaces, so each character is a token, and a phrase needs two.
_HAN = "\u3400-\u9fff\uf900-\ufaff"
_TOKENS = re.compile(rf"[{_HAN}]|[^\W{_HAN}]+(?:['’-][^\W{_HAN}]+)*|\S")
_FILLERS = frozenset(
    {
        *"的了和与或及在是吗呢时",
        "a",
        "an",
        "and",
        "are",
        "as",
        "at",
        "be",
        "by",
        "for",
        "from",
        "has",
        "if",
        "in",
    }
    | {"is", "it", "its", "of", "on", "or", "that", "the", "their", "this", "to", "use", "when", "with"}
)
READ = 4000  # characters of each description


def taken(old: str, new: str, other: str) -> list[str]:
    """The longest phrases that `new` shares with `other` and `old` did not have, as `new` spells them."""
    tokens = list(_TOKENS.finditer(new[:READ]))
    words = [token[0].casefold() for token in tokens]
    before, theirs = (_spaced(_TOKENS.findall(text[:READ].casefold())) for text in (old, other))
    found: dict[str, str] = {}
    start = 0
    while start < len(words):
        end = start
        while end < len(words) and words[end][0].isalnum() and _spaced(words[start : end + 1]) in theirs:
            end += 1
        if kept := [index for index in range(start, end) if words[index] not in _FILLERS]:
            phrase = new[tokens[kept[0]].start() : tokens[kept[-1]].end()]
            if len(phrase) > 1 and (key := _spaced(words[kept[0] : kept[-1] + 1])) not in before:
                found.setdefault(key, phrase)
        start = max(end, start + 1)
    return [phrase for key, phrase in found.items() if not any(key in one and key != one for one in found)]


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "
