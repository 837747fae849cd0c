"""The words that a new description took from another skill's."""

import re

from skillops.descriptions import parts, terms

# Chinese has no spaces, so each character is a token.
_TOKENS = re.compile(rf"[{parts.HAN}]|[^\W{parts.HAN}]+(?:['’-][^\W{parts.HAN}]+)*|\S")
# No phrase starts or ends with these.
_JOINTS = frozenset([*"的和与或", "a", "an", "and", "by", "for", "in", "of", "on", "or", "the", "to", "with"])
READ = 4000  # characters of each description


def taken(old: str, new: str, other: str) -> list[str]:
    """The longest phrases that `new` shares with `other` and `old` did not have, as `new` spells them.

    Labels such as "Examples:" take nothing, and nor does saying what a skill is not for.
    """
    old, new, other = (terms.claim(text[:READ]) for text in (old, new, other))
    tokens = list(_TOKENS.finditer(new))
    words = [token[0].casefold() for token in tokens]
    theirs, had = _spaced(_TOKENS.findall(other.casefold())), terms.of(old)
    found: dict[str, str] = {}
    start = 0
    while start < len(words):
        end = start
        while end < len(words) and words[end][0].isalnum() and _spaced(words[start : end + 1]) in theirs:
            end += 1
        if kept := [index for index in range(start, end) if words[index] not in _JOINTS]:
            phrase = new[tokens[kept[0]].start() : tokens[kept[-1]].end()]
            if len(phrase) > 1 and terms.of(phrase) - had:
                found.setdefault(_spaced(words[kept[0] : kept[-1] + 1]), phrase)
        start = max(end, start + 1)
    return [phrase for key, phrase in found.items() if not any(key in one and key != one for one in found)]


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "
