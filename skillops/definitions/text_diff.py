"""A word diff of two texts, as pieces that are the same, removed or added."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from typing import Literal

Kind = Literal["same", "removed", "added"]

# The budget for one pair of texts. Once it is spent, the rest shows as one removal and one addition.
MAX_COMPARISONS = 1_500_000

_SENTENCES = re.compile(r"[^\n.。！？；]+[\n.。！？；]*|[\n.。！？；]+")
# Chinese and Japanese have no spaces, so each character stands for a word.
_WORDS = re.compile(r"[^\W\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]+|\s+|.", re.S)
_FILLER = re.compile(r"[ \u3400-\u9fff]")


@dataclass(frozen=True)
class Piece:
    kind: Kind
    text: str


def compare(old: str, new: str) -> list[Piece]:
    """Diff by sentence, then by word. Without additions the result is `old`, and without removals `new`."""
    aligner = _Aligner()
    pairs: list[tuple[str, str]] = []
    for before, after in aligner.pairs(old, new, _SENTENCES):
        pairs += [(before, after)] if before == after else aligner.pairs(before, after, _WORDS)
    return list(_merge_pairs([pair for pair in pairs if any(pair)]))


def _merge_pairs(pairs: list[tuple[str, str]]) -> Iterator[Piece]:
    def is_unchanged(index: int) -> bool:
        before, after = pairs[index]
        # A space or a lone Chinese character between two changes reads better as part of one.
        between = 0 < index < len(pairs) - 1 and all(a != b for a, b in (pairs[index - 1], pairs[index + 1]))
        return before == after and not (between and _FILLER.fullmatch(before))

    for same, run in groupby(range(len(pairs)), is_unchanged):
        before, after = ("".join(side) for side in zip(*(pairs[index] for index in run), strict=True))
        pieces = [Piece("same", before)] if same else [Piece("removed", before), Piece("added", after)]
        yield from (piece for piece in pieces if piece.text)


class _Aligner:
    """Aligns two texts within a budget, since difflib's own loop can take cubic time."""

    def __init__(self) -> None:
        self.budget = MAX_COMPARISONS

    def pairs(self, old: str, new: str, unit: re.Pattern[str]) -> Iterator[tuple[str, str]]:
        """Yield (old, new) stretches of text, equal where nothing changed. `unit` matches one token."""
        if not (old and new) or len(old) + len(new) > self.budget:
            yield old, new
            return
        first, second = unit.findall(old), unit.findall(new)
        head = _common_prefix_length(first, second)
        tail = _common_prefix_length(first[head:][::-1], second[head:][::-1])
        yield ("".join(first[:head]),) * 2
        yield from self._middle(first[head : len(first) - tail], second[head : len(second) - tail])
        yield ("".join(first[len(first) - tail :]),) * 2

    def _middle(self, first: list[str], second: list[str]) -> Iterator[tuple[str, str]]:
        matcher = SequenceMatcher(None, first, second, autojunk=False)
        counts = Counter(second)
        cost = [0, *accumulate(counts[token] + 5 for token in first)]
        stack = [(0, len(first), 0, len(second), False)]
        while stack:
            start, end, low, high, matched = stack.pop()
            if not matched and (price := cost[end] - cost[start]) <= self.budget:
                self.budget -= price
                in_first, in_second, size = matcher.find_longest_match(start, end, low, high)
                if size:
                    stack.append((in_first + size, end, in_second + size, high, False))
                    stack.append((in_first, in_first + size, in_second, in_second + size, True))
                    stack.append((start, in_first, low, in_second, False))
                    continue
            yield "".join(first[start:end]), "".join(second[low:high])


def _common_prefix_length(first: list[str], second: list[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
