"""Finding any of many phrases in a text, whatever their case, spacing and punctuation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from skillops.quality.text import tokeniser

Phrase = tuple[str, ...]  # the phrase's words, without case

# These characters do not split a word, so that the id `u1` is not found in `u1-b`.
_JOINERS = ".@-"


def parse(text: str) -> Phrase:
    return tuple(word for word, _start, _end in tokeniser.locate(text, joiners=_JOINERS))


def length(phrase: Phrase) -> int:
    """The phrase's length in bytes, so that a Chinese character counts as three letters."""
    return len("".join(phrase).encode())


class PhraseFinder:
    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self.phrases = set(phrases) - {()}
        # Word counts of the phrases by their first two words, so most positions cost only two look-ups.
        self._sizes: dict[Phrase, set[int]] = defaultdict(set)
        for phrase in self.phrases:
            self._sizes[phrase[:2]].add(len(phrase))

    def find(self, text: str) -> Iterator[tuple[Phrase, int, int]]:
        """Each occurrence of a phrase with its start and end, in order. Occurrences may overlap."""
        tokens = tokeniser.locate(text, joiners=_JOINERS) if self.phrases else []
        words = tuple(word for word, _start, _end in tokens)
        for at in range(len(words)):
            for size in {*self._sizes.get(words[at : at + 1], ()), *self._sizes.get(words[at : at + 2], ())}:
                if at + size <= len(words) and (phrase := words[at : at + size]) in self.phrases:
                    yield phrase, tokens[at][1], tokens[at + size - 1][2]

    def phrases_in(self, text: str) -> set[Phrase]:
        return {phrase for phrase, _start, _end in self.find(text)}

    def replace(self, text: str, replacement: str) -> str:
        pieces, cursor = [], 0
        for _phrase, start, end in self.find(text):
            if start >= cursor:
                pieces += [text[cursor:start], replacement]
            cursor = max(cursor, end)
        return "".join([*pieces, text[cursor:]])
