"""Replaces what a detector finds with masks, and works out how a searched value may have been stored."""

import re
from hashlib import blake2b
from typing import NamedTuple

from skillops.masking import masks
from skillops.masking.detector import Detector
from skillops.masking.masks import Detection
from skillops.masking.rules import MaskingRules

MAX_PASSES = 4  # over one text: see `Masker.replace`
_PHONE_LIKE = re.compile(r"[\d\W]{7,30}[Xx]?")
_SPACE_IN_CHINESE = re.compile(r"(?<=[\u4e00-\u9fff]) +(?=[\u4e00-\u9fff])")


class SearchTerms(NamedTuple):
    texts: list[str]  # to search for in addition to the query itself
    digests: list[str]  # the ends of the masks that the query could have become: `#digest]`


class Masker:
    def __init__(self, key: bytes, rules: MaskingRules) -> None:
        self._key, self.detector = key, Detector(rules)  # the key is the project's secret for digests

    def digest(self, data: bytes) -> str:
        return blake2b(data, key=self._key, digest_size=masks.DIGEST_BYTES).hexdigest()

    def value_digest(self, kind: str, value: str) -> str:
        return self.digest(masks.normalise(kind, value).encode())

    def possible_digests(self, value: str) -> set[str]:
        """Every digest that the value could have, if some rule masked all of it."""
        kinds = [masks.SECRET, masks.NAME, *(kind for kind in masks.NUMBERS if masks.is_number(kind, value))]
        return {self.value_digest(kind, value) for kind in kinds}

    def mask(self, kind: str, value: str) -> str:
        return f"[{kind}#{self.value_digest(kind, value)}]"

    def text(self, text: str) -> str:
        return self.apply(text)[0]

    def json(self, json_text: str) -> str:
        """Mask JSON text, which stays valid."""
        return self.apply(json_text, is_json=True)[0]

    def apply(self, text: str, is_json: bool = False) -> tuple[str, list[Detection]]:
        """The masked text, and what was masked in it."""
        return self.replace(self.detector, text, is_json)

    def replace(self, detector: Detector, text: str, is_json: bool = False) -> tuple[str, list[Detection]]:
        """Like `apply`, but with the given detector in place of the masker's own."""
        all_detections: list[Detection] = []
        for _ in range(MAX_PASSES):
            detections = detector.in_json(text) if is_json else detector.in_value(text)
            if not detections:
                break
            pieces: list[str] = []
            last_end, only_whole_values = 0, is_json
            for start, end, kind, value, quote in detections:
                pieces += (text[last_end:start], quote, self.mask(kind, value), quote)
                only_whole_values = only_whole_values and bool(quote or text[start - 1] == text[end] == '"')
                last_end = end
            text = "".join([*pieces, text[last_end:]])
            all_detections += detections
            # A mask inside a string adds word boundaries, so another pass may find a value next to it.
            if only_whole_values:
                break
        return text, all_detections

    def search_terms(self, query: str) -> SearchTerms:
        """The terms that find a search query in stored text, whether or not that text was masked."""
        masked_query, detections = self.apply(query)
        texts = [masked_query] if detections else []
        if len(detections) == 1 and (detections[0].start, detections[0].end) == (0, len(query)):
            # Calls that were stored unmasked most often hold the normalised spelling.
            normalised = masks.normalise(detections[0].kind, query)
            texts = [normalised] if normalised != query.lower() else []
        digests = self.possible_digests(query) | self.possible_digests(_SPACE_IN_CHINESE.sub("", query))
        if _PHONE_LIKE.fullmatch(query):
            digests.add(self.value_digest(masks.PHONE, f"+{query}"))
        return SearchTerms(texts, sorted(f"#{digest}]" for digest in digests))

    def stored_forms(self, value: str) -> list[str]:
        """Every form in which this exact value may have been stored."""
        kinds = (masks.SECRET, masks.EMAIL, *masks.NUMBERS, masks.NAME, masks.ADDRESS, masks.CUSTOM)
        return list(dict.fromkeys([value, self.text(value), *(self.mask(kind, value) for kind in kinds)]))


# For code that has no project, and must treat stored text the same whether or not it was masked.
DEFAULT_MASKER = Masker(b"", MaskingRules())
