"""Finding a secret again where no key marks it."""

import re
from collections.abc import Iterator, Sequence

from skillops.masking import documents, escapes
from skillops.masking.finder import MAX_DEPTH, Finder
from skillops.masking.masks import SECRET, Found

_JOINED = re.compile("[0-9A-Za-z]")


class Echoes(Finder):
    """Finds these values wherever they stand by themselves, except below a key that `finder` exempts."""

    def __init__(self, finder: Finder, values: Sequence[str]) -> None:
        self.meaning, self.patterns = finder.meaning, []
        self._values = values

    def in_json(self, stored: str) -> list[Found]:
        return documents.find(stored, self, 0)

    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Found]:
        if meaning == documents.KEPT or not ("\\" in value or any(one in value for one in self._values)):
            return []
        if depth < MAX_DEPTH and documents.is_json(value):
            return documents.find(value, self, depth)
        found = self._chosen(value, self._places(value))
        if not found and depth < MAX_DEPTH and (plain := escapes.read(value)) != value:
            return escapes.placed(self.in_value(plain, "", depth + 1), value)
        return found

    def _places(self, text: str) -> Iterator[Found]:
        for value in self._values:
            start = text.find(value)
            while start >= 0:
                end = start + len(value)
                if not _JOINED.search(text[max(0, start - 1) : start] + text[end : end + 1]):
                    yield Found(start, end, SECRET, value)
                start = text.find(value, end)

    def _spared(self, found: Found) -> bool:
        return False
