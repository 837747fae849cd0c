"""Finds where a trace repeats a masked value without its key, such as a name from the params in the reply.

The values are known only by their fingerprints. The longest word of each is its anchor: wherever a word has
an anchor's digest, the text around it is hashed and compared with the value's digest.
"""

import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from skillops.masking import escapes, fingerprints, json_documents
from skillops.masking.detector import MAX_DEPTH, Detector
from skillops.masking.fingerprints import WORD, Fingerprint
from skillops.masking.masker import Masker
from skillops.masking.masks import Detection

# Bounds the time for a text when many values share one anchor.
MAX_DIGESTS_PER_CHARACTER = 4
# If the caller has up to this many values unmasked, searching for them is faster than hashing every word.
MAX_PLAIN_VALUES = 16

# For `bytes.translate`: lower-cases ASCII letters, keeps digits, and turns all else into spaces.
_ASCII_WORDS_TABLE = bytes(
    ord(chr(byte).lower() if chr(byte) in string.ascii_letters + string.digits else " ")
    for byte in range(256)
)


class RepeatDetector(Detector):
    """Finds one trace's masked values as whole words anywhere, except below an exempt key."""

    def __init__(
        self, masker: Masker, trace_id: str, wanted: Iterable[Fingerprint], values: Collection[str] = ()
    ) -> None:
        """`values` are all the wanted values unmasked, if the caller has them. They only save time."""
        self.meaning = masker.detector.meaning
        self._masker, self._trace_id = masker, trace_id
        self._by_word_digest: dict[tuple[int, str], list[Fingerprint]] = defaultdict(list)
        self._by_kind: dict[str, dict[str, Fingerprint]] = defaultdict(dict)
        for one in sorted(wanted):
            self._by_word_digest[one.word_length, one.word_digest].append(one)
            self._by_kind[one.kind][one.digest] = one
        self._word_lengths = {length for length, _ in self._by_word_digest}
        self._words_seen: set[str] = set()
        # For each anchor met so far: the length and kind of its values, and its offset in them.
        self._anchors: dict[str, list[tuple[int, str, int]]] = {}
        self._knows_every_anchor = 0 < len(values) <= MAX_PLAIN_VALUES
        if self._knows_every_anchor:
            self._add_anchors({fingerprints.longest_word(value)[0].lower() for value in values})

    def may_mask_key(self, key: str) -> bool:
        return not (key.isascii() and key.isidentifier()) or len(key) > 15

    def may_mask_number(self, number: str) -> bool:
        return len(number) >= 6

    def in_json(self, stored: str) -> list[Detection]:
        if not self._has_anchor(stored):
            return []
        if not self._masker.detector.may_have_exempt_key(stored):
            # Fast path, as in Detector. The masker's next pass finds whatever this misses.
            flat = json_documents.flatten(stored)
            found = self._in_plain(flat)
            if found and all(
                _is_plain_text(stored, one) and json_documents.is_in_sentence(flat, one) for one in found
            ):
                return found
        return json_documents.find(stored, self, 0)

    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Detection]:
        if meaning == json_documents.EXEMPT or not self._has_anchor(value):
            return []
        if depth < MAX_DEPTH and json_documents.is_json(value):
            return json_documents.find(value, self, depth)
        # If escapes hide further repeats, the masker's next pass finds them.
        if (found := self._in_plain(value)) or depth >= MAX_DEPTH:
            return found
        if (plain := escapes.unescape(value)) != value:
            return escapes.map_back(self.in_value(plain, "", depth + 1), value)
        for spaced in dict.fromkeys((value, value.replace("+", " "))) if "%" in value or "+" in value else ():
            if found := self._in_plain(escapes.percent_decode(spaced)):
                return escapes.map_back(found, value, form=escapes.PERCENT)
        return []

    def in_list(self, program: int, previous: str, item: str, alone: bool) -> list[Detection]:
        return []

    def _has_anchor(self, text: str) -> bool:
        """A quick test that rules out most text, using set operations instead of a loop over its words."""
        if ("\\" in text or "%" in text) and (plain := escapes.roughly_unescape(text)) != text:
            text = f"{text} {plain}"
        if self._knows_every_anchor:
            return any(map(text.lower().__contains__, self._anchors))
        words = set(text.encode().translate(_ASCII_WORDS_TABLE).decode().split())
        if 1 in self._word_lengths and not text.isascii():
            words.update(map(str.lower, set(text)))
        self._add_anchors(words)
        return not self._anchors.keys().isdisjoint(words)

    def _add_anchors(self, words: set[str]) -> None:
        for word in words - self._words_seen:
            if len(word) in self._word_lengths:
                digest = fingerprints.word_digest(self._masker, self._trace_id, word)
                if wanted := self._by_word_digest.get((len(word), digest)):
                    self._anchors[word] = list({(one.length, one.kind, one.word_start) for one in wanted})
        self._words_seen |= words

    def _in_plain(self, text: str) -> list[Detection]:
        """Of two overlapping matches, keep the longer: an address may contain a name."""
        longest_first = sorted(self._matches(text), key=lambda one: (one.start - one.end, one))
        return self._without_overlaps(text, longest_first) if longest_first else []

    def _matches(self, text: str) -> Iterator[Detection]:
        budget = MAX_DIGESTS_PER_CHARACTER * len(text)
        for word in WORD.finditer(text):
            for length, kind, word_start in self._anchors.get(word[0].lower(), ()):
                if (budget := budget - 1) < 0:
                    return
                start = word.start() - word_start
                end = start + length
                if start < 0 or end > len(text) or _is_inside_word(text, start) or _is_inside_word(text, end):
                    continue
                value = text[start:end]
                budget -= length // 64
                known = self._by_kind[kind].get(self._masker.value_digest(kind, value))
                if known and (value[0].isupper() or not known.capitalised):
                    yield Detection(start, end, kind, value)

    def _is_exempt(self, found: Detection) -> bool:
        return False


def _is_plain_text(stored: str, found: Detection) -> bool:
    """Whether this range of the JSON can be replaced without touching an escape or the end of a string."""
    return '"' not in found.value and "\\" not in stored[max(0, found.start - 1) : found.end]


def _is_inside_word(text: str, at: int) -> bool:
    """Whether the position is inside a decimal number, or inside a word of a script that uses spaces."""
    if not 0 < at < len(text):
        return False
    pair = text[at - 1 : at + 1]
    if pair.isalnum():
        return max(pair) < "\u3040"  # Chinese, Japanese and Korean start here
    around = text[at - 1 : at + 2] if pair[1] == "." else text[max(0, at - 2) : at + 1]
    return len(around) == 3 and around[1] == "." and around[::2].isdigit()
