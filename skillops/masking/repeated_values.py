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

MAX_DIGESTS_PER_CHARACTER = 4  # bounds the time for a text when many values share one anchor
# If the caller has up to this many values unmasked, searching for them is faster than hashing every word.
MAX_PLAIN_VALUES = 16

# For `bytes.translate`: lower-cases ASCII letters, keeps digits, and turns all else into spaces.
_ASCII_WORDS_TABLE = bytes(
    ord(chr(byte).lower() if chr(byte) in string.ascii_letters + string.digits else " ")
    for byte in range(256)
)


class RepeatDetector(Detector):
    """Finds one trace's masked values as whole words, except below a key that the project exempts."""

    def __init__(
        self, masker: Masker, trace_id: str, targets: Iterable[Fingerprint], values: Collection[str] = ()
    ) -> None:
        """`targets` describe the values to find. `values`, if given, are all of them unmasked, for speed."""
        self.meaning = masker.detector.meaning
        self._masker, self._trace_id = masker, trace_id
        self._by_word_digest: dict[tuple[int, str], list[Fingerprint]] = defaultdict(list)
        self._by_kind: dict[str, dict[str, Fingerprint]] = defaultdict(dict)
        for target in sorted(targets):
            self._by_word_digest[target.word_length, target.word_digest].append(target)
            self._by_kind[target.kind][target.digest] = target
        self._word_lengths = {length for length, _ in self._by_word_digest}
        self._words_seen: set[str] = set()
        # For each anchor met so far, one entry for each value: its length, its kind and the anchor's offset.
        self._anchors: dict[str, list[tuple[int, str, int]]] = {}
        self._knows_every_anchor = 0 < len(values) <= MAX_PLAIN_VALUES
        if self._knows_every_anchor:
            self._add_anchors({fingerprints.longest_word(value)[0].lower() for value in values})

    def may_mask_key(self, key: str) -> bool:
        return not (key.isascii() and key.isidentifier()) or len(key) > 15

    def may_mask_number(self, number: str) -> bool:
        return len(number) >= 6

    def in_json(self, json_text: str) -> list[Detection]:
        if not self._has_anchor(json_text):
            return []
        if not self._masker.detector.may_have_exempt_key(json_text):
            # Fast path, as in Detector. The masker's next pass finds whatever this misses.
            flat = json_documents.flatten(json_text)
            hits = self._in_plain_text(flat)
            if hits and all(
                _is_plain_text(json_text, hit) and json_documents.is_in_sentence(flat, hit) for hit in hits
            ):
                return hits
        return json_documents.find(json_text, self, 0)

    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Detection]:
        if meaning == json_documents.EXEMPT or not self._has_anchor(value):
            return []
        if depth < MAX_DEPTH and json_documents.is_json(value):
            return json_documents.find(value, self, depth)
        # If escapes hide further repeats, the masker's next pass finds them.
        if (detections := self._in_plain_text(value)) or depth >= MAX_DEPTH:
            return detections
        if (unescaped := escapes.unescape(value)) != value:
            return escapes.map_back(self.in_value(unescaped, "", depth + 1), value)
        may_be_url_encoded = "%" in value or "+" in value
        for variant in dict.fromkeys((value, value.replace("+", " "))) if may_be_url_encoded else ():
            if detections := self._in_plain_text(escapes.percent_decode(variant)):
                return escapes.map_back(detections, value, pattern=escapes.PERCENT)
        return []

    def in_list(self, program: int, previous: str, item: str, is_pair: bool) -> list[Detection]:
        return []

    def _has_anchor(self, text: str) -> bool:
        """A quick test that rules out most text, using set operations instead of a loop over its words."""
        if ("\\" in text or "%" in text) and (plain := escapes.roughly_unescape(text)) != text:
            text = f"{text} {plain}"
        if self._knows_every_anchor:
            return any(map(text.lower().__contains__, self._anchors))
        words = set(text.encode().translate(_ASCII_WORDS_TABLE).decode().split())
        if 1 in self._word_lengths and not text.isascii():  # each Chinese character is a word
            words.update(map(str.lower, set(text)))
        self._add_anchors(words)
        return not self._anchors.keys().isdisjoint(words)

    def _add_anchors(self, words: set[str]) -> None:
        for word in words - self._words_seen:
            if len(word) in self._word_lengths:
                digest = fingerprints.word_digest(self._masker, self._trace_id, word)
                if targets := self._by_word_digest.get((len(word), digest)):
                    self._anchors[word] = list({(t.length, t.kind, t.word_start) for t in targets})
        self._words_seen |= words

    def _in_plain_text(self, text: str) -> list[Detection]:
        """Of two overlapping matches, keep the longer: an address may contain a name."""
        longest_first = sorted(self._matches(text), key=lambda hit: (hit.start - hit.end, hit))
        return self._without_overlaps(text, longest_first) if longest_first else []

    def _matches(self, text: str) -> Iterator[Detection]:
        digests_left = MAX_DIGESTS_PER_CHARACTER * len(text)
        for word in WORD.finditer(text):
            for length, kind, word_start in self._anchors.get(word[0].lower(), ()):
                if (digests_left := digests_left - 1) < 0:
                    return
                start = word.start() - word_start
                end = start + length
                if start < 0 or end > len(text) or _is_inside_word(text, start) or _is_inside_word(text, end):
                    continue
                value = text[start:end]
                digests_left -= length // 64
                target = self._by_kind[kind].get(self._masker.value_digest(kind, value))
                if target and (value[0].isupper() or not target.capitalised):
                    yield Detection(start, end, kind, value)

    def _is_exempt(self, detection: Detection) -> bool:
        return False


def _is_plain_text(json_text: str, hit: Detection) -> bool:
    """Whether this range of the JSON can be replaced without touching an escape or the end of a string."""
    return '"' not in hit.value and "\\" not in json_text[max(0, hit.start - 1) : hit.end]


def _is_inside_word(text: str, at: int) -> bool:
    """Whether the position is inside a decimal number, or inside a word of a script that uses spaces."""
    if not 0 < at < len(text):
        return False
    pair = text[at - 1 : at + 1]
    if pair.isalnum():
        return max(pair) < "\u3040"  # Chinese, Japanese and Korean start here
    around = text[at - 1 : at + 2] if pair[1] == "." else text[max(0, at - 2) : at + 1]
    return len(around) == 3 and around[1] == "." and around[::2].isdigit()
