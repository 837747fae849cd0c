"""Echoes: the places where a value that was masked by its key occurs again in its trace, with no key."""

import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from skillops.masking import escapes, fingerprints, json_documents
from skillops.masking.detector import MAX_DEPTH, Detector
from skillops.masking.fingerprints import WORD, Fingerprint
from skillops.masking.masker import Masker
from skillops.masking.masks import Detection

# Digests tried for each character of a text. It bounds the time for values that all share one word.
EFFORT = 4
# Up to this many values that are known in the clear are looked for one by one, which needs no digests.
FEW = 16

_LOWER_CASE_WORDS = bytes(
    ord(chr(byte).lower() if chr(byte) in string.ascii_letters + string.digits else " ")
    for byte in range(256)
)


class RepeatDetector(Detector):
    """Finds the values of one trace wherever they stand by themselves, except below an exempt key."""

    def __init__(
        self, masker: Masker, trace_id: str, wanted: Iterable[Fingerprint], values: Collection[str] = ()
    ) -> None:
        """`values` are all the wanted ones in the clear, if the caller has them. They only save time."""
        self.meaning = masker.finder.meaning
        self._masker, self._trace_id = masker, trace_id
        self._by_word_digest: dict[tuple[int, str], list[Fingerprint]] = defaultdict(list)
        self._kinds: dict[str, dict[str, Fingerprint]] = defaultdict(dict)
        for one in sorted(wanted):
            self._by_word_digest[one.word_length, one.word_digest].append(one)
            self._kinds[one.kind][one.digest] = one
        self._word_lengths = {length for length, _ in self._by_word_digest}
        self._words_seen: set[str] = set()
        # For a word that may belong to a value: the value's length and kind, and the word's place in it.
        self._leads: dict[str, list[tuple[int, str, int]]] = {}
        self._knows_every_lead = 0 < len(values) <= FEW
        if self._knows_every_lead:
            self._note_leads({fingerprints.longest_word(value)[0].lower() for value in values})

    def may_mask_key(self, key: str) -> bool:
        return not (key.isascii() and key.isidentifier()) or len(key) > 15

    def may_mask_number(self, number: str) -> bool:
        return len(number) >= 6

    def in_json(self, stored: str) -> list[Detection]:
        if not self._has_lead(stored):
            return []
        if not self._masker.finder.may_spare(stored):
            # Most echoes stand in a sentence, and need no tokens. The masker's next pass finds any others.
            flat = json_documents.flatten(stored)
            found = self._in_plain(flat)
            if found and all(
                _is_plain_text(stored, one) and json_documents.is_in_sentence(flat, one) for one in found
            ):
                return found
        return json_documents.find(stored, self, 0)

    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Detection]:
        if meaning == json_documents.EXEMPT or not self._has_lead(value):
            return []
        if depth < MAX_DEPTH and json_documents.is_json(value):
            return json_documents.find(value, self, depth)
        # What an escape hides beside these is found in the masker's next pass.
        if (found := self._in_plain(value)) or depth >= MAX_DEPTH:
            return found
        if (plain := escapes.unescape(value)) != value:
            return escapes.map_back(self.in_value(plain, "", depth + 1), value)
        for spaced in dict.fromkeys((value, value.replace("+", " "))) if "%" in value or "+" in value else ():
            if found := self._in_plain(escapes.percent_decode(spaced)):
                return escapes.map_back(found, value, form=escapes.PERCENT)
        return []

    def in_list(self, running: int, previous: str, item: str, alone: bool) -> list[Detection]:
        return []

    def _has_lead(self, text: str) -> bool:
        """Rules most text out without a Python step for each word."""
        if ("\\" in text or "%" in text) and (plain := escapes.roughly_unescape(text)) != text:
            text = f"{text} {plain}"
        if self._knows_every_lead:
            return any(map(text.lower().__contains__, self._leads))
        words = set(text.encode().translate(_LOWER_CASE_WORDS).decode().split())
        if 1 in self._word_lengths and not text.isascii():
            words.update(map(str.lower, set(text)))
        self._note_leads(words)
        return not self._leads.keys().isdisjoint(words)

    def _note_leads(self, words: set[str]) -> None:
        for word in words - self._words_seen:
            if len(word) in self._word_lengths:
                digest = fingerprints.word_digest(self._masker, self._trace_id, word)
                if wanted := self._by_word_digest.get((len(word), digest)):
                    self._leads[word] = list({(one.length, one.kind, one.word_start) for one in wanted})
        self._words_seen |= words

    def _in_plain(self, text: str) -> list[Detection]:
        """Of two that overlap, the longer: an address may hold a name."""
        longest_first = sorted(self._places(text), key=lambda one: (one.start - one.end, one))
        return self._chosen(text, iter(longest_first)) if longest_first else []

    def _places(self, text: str) -> Iterator[Detection]:
        effort = EFFORT * len(text)
        for word in WORD.finditer(text):
            for length, kind, word_start in self._leads.get(word[0].lower(), ()):
                if (effort := effort - 1) < 0:
                    return
                start = word.start() - word_start
                end = start + length
                if start < 0 or end > len(text) or _is_joined(text, start) or _is_joined(text, end):
                    continue
                value = text[start:end]
                effort -= length // 64
                known = self._kinds[kind].get(self._masker.value_digest(kind, value))
                if known and (value[0].isupper() or not known.capitalised):
                    yield Detection(start, end, kind, value)

    def _spared(self, found: Detection) -> bool:
        return False


def _is_plain_text(stored: str, found: Detection) -> bool:
    """Whether the stretch of JSON can be replaced without touching an escape or the end of a string."""
    return '"' not in found.value and "\\" not in stored[max(0, found.start - 1) : found.end]


def _is_joined(text: str, at: int) -> bool:
    """Whether this place is within a word of a script that has spaces, or within a decimal number."""
    if not 0 < at < len(text):
        return False
    pair = text[at - 1 : at + 1]
    if pair.isalnum():
        return max(pair) < "\u3040"
    around = text[at - 1 : at + 2] if pair[1] == "." else text[max(0, at - 2) : at + 1]
    return len(around) == 3 and around[1] == "." and around[::2].isdigit()
