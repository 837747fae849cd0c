"""Finding any of many phrases in a text, whatever their case, spacing and punctuation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

Phrase = tuple[str, ...]

# Chinese and Japanese have no spaces, so each of their characters is a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# An id or an address is one word, so that `u1` is not found in `u1-b`.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:[.@-][^\W{_UNSPACED}]+)*")


def parse(text: str) -> Phrase:
    return tuple(word.casefold() for word in _WORD.findall(text))


def length(phrase: Phrase) -> int:
    """In letters, where a Chinese character counts as three."""
    return len("".join(phrase).encode())


class PhraseFinder:
    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self.phrases = set(phrases) - {()}
        # By the first two words, so that most places in a text cost two look-ups.
        self._sizes: dict[Phrase, set[int]] = defaultdict(set)
        for phrase in self.phrases:
            self._sizes[phrase[:2]].add(len(phrase))

    def find(self, text: str) -> Iterator[tuple[Phrase, int, int]]:
        """Every occurrence with its start and end, in order of start. They may overlap."""
        matches = list(_WORD.finditer(text)) if self.phrases else []
        words = tuple(match[0].casefold() for match in matches)
        for at in range(len(words)):
            for size in {*self._sizes.get(words[at : at + 1], ()), *self._sizes.get(words[at : at + 2], ())}:
                if at + size <= len(words) and (phrase := words[at : at + size]) in self.phrases:
                    yield phrase, matches[at].start(), matches[at + size - 1].end()

    def found(self, text: str) -> set[Phrase]:
        return {phrase for phrase, _start, _end in self.find(text)}

    def replace(self, text: str, replacement: str) -> str:
        pieces, done = [], 0
        for _phrase, start, end in self.find(text):
            if start >= done:
                pieces += [text[done:start], replacement]
            done = max(done, end)
        return "".join([*pieces, text[done:]])
