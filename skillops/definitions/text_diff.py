"""A word diff of two texts, as pieces that are the same, removed or added."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from typing import Literal

Kind = Literal["same", "removed", "added"]

MAX_COMPARISONS = 1_500_000  # for one pair of texts; past it, the rest shows as one removal and one addition

_SENTENCES = re.compile(r"[^\n.。！？；]+[\n.。！？；]*|[\n.。！？；]+")
# Chinese and Japanese have no spaces, so each character stands for a word.
_WORDS = re.compile(r"[^\W\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]+|\s+|.", re.S)
_SPACE_OR_HANZI = re.compile(r"[ \u3400-\u9fff]")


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
        # A space or a lone Chinese character between two changes reads better if all three are joined.
        between = 0 < index < len(pairs) - 1 and all(a != b for a, b in (pairs[index - 1], pairs[index + 1]))
        return before == after and not (between and _SPACE_OR_HANZI.fullmatch(before))

    for is_same, run in groupby(range(len(pairs)), is_unchanged):
        before, after = ("".join(side) for side in zip(*(pairs[index] for index in run), strict=True))
        pieces = [Piece("same", before)] if is_same else [Piece("removed", before), Piece("added", after)]
        yield from (piece for piece in pieces if piece.text)


class _Aligner:
    """Aligns two texts within a budget, since difflib's own loop can take cubic time."""

    def __init__(self) -> None:
        self.budget = MAX_COMPARISONS  # the comparisons of tokens that are left

    def pairs(self, old: str, new: str, token: re.Pattern[str]) -> Iterator[tuple[str, str]]:
        """Yield (old, new) stretches of text, equal where nothing changed. `token` matches one token."""
        if not (old and new) or len(old) + len(new) > self.budget:
            yield old, new
            return
        before, after = token.findall(old), token.findall(new)
        head = _common_prefix_length(before, after)
        tail = _common_prefix_length(before[head:][::-1], after[head:][::-1])
        yield ("".join(before[:head]),) * 2
        yield from self._align(before[head : len(before) - tail], after[head : len(after) - tail])
        yield ("".join(before[len(before) - tail :]),) * 2

    def _align(self, old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
        matcher = SequenceMatcher(None, old, new, autojunk=False)
        counts = Counter(new)
        cost_up_to = [0, *accumulate(counts[token] + 5 for token in old)]  # estimated comparisons
        stack = [(0, len(old), 0, len(new), False)]
        while stack:
            old_start, old_end, new_start, new_end, is_match = stack.pop()
            if not is_match and (search_cost := cost_up_to[old_end] - cost_up_to[old_start]) <= self.budget:
                self.budget -= search_cost
                old_at, new_at, size = matcher.find_longest_match(old_start, old_end, new_start, new_end)
                if size:
                    stack.append((old_at + size, old_end, new_at + size, new_end, False))
                    stack.append((old_at, old_at + size, new_at, new_at + size, True))
                    stack.append((old_start, old_at, new_start, new_at, False))
                    continue
            yield "".join(old[old_start:old_end]), "".join(new[new_start:new_end])


def _common_prefix_length(first: list[str], second: list[str]) -> int:
    mismatches = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))
