"""Replaces what a detector finds with masks."""

from skillops.masking import masks
from skillops.masking.detector import Detector
from skillops.masking.masks import Detection
from skillops.masking.rules import MaskingRules

MAX_PASSES = 4


class Masker:
    def __init__(self, key: bytes, rules: MaskingRules) -> None:
        self._key, self.detector = key, Detector(rules)

    def digest(self, data: bytes) -> str:
        return masks.digest(self._key, data)

    def value_digest(self, kind: str, value: str) -> str:
        return self.digest(masks.normalise(kind, value).encode())

    def possible_digests(self, value: str) -> set[str]:
        """Every digest that the value could have, if some rule masked all of it."""
        kinds = [masks.SECRET, masks.NAME, *(kind for kind in masks.NUMBERS if masks.is_number(kind, value))]
        return {self.value_digest(kind, value) for kind in kinds}

    def mask(self, found: Detection) -> str:
        return f"[{found.kind}#{self.value_digest(found.kind, found.value)}]"

    def text(self, text: str) -> str:
        """The text, masked."""
        return self.apply(text)[0]

    def json(self, stored: str) -> str:
        """The JSON text, masked and still valid."""
        return self.apply(stored, is_json=True)[0]

    def apply(self, text: str, is_json: bool = False) -> tuple[str, list[Detection]]:
        """The masked text, and what was masked in it."""
        return self.replace(self.detector, text, is_json)

    def replace(self, detector: Detector, text: str, is_json: bool = False) -> tuple[str, list[Detection]]:
        """Like `apply`, with any detector."""
        all_found: list[Detection] = []
        for _ in range(MAX_PASSES):
            found = detector.in_json(text) if is_json else detector.in_value(text)
            if not found:
                break
            pieces: list[str] = []
            copied_to, only_whole_values = 0, is_json
            for detection in found:
                start, end, quote = detection.start, detection.end, detection.quote
                pieces += (text[copied_to:start], quote, self.mask(detection), quote)
                only_whole_values = only_whole_values and bool(quote or text[start - 1] == text[end] == '"')
                copied_to = end
            text = "".join([*pieces, text[copied_to:]])
            all_found += found
            # A mask inside a string adds word boundaries, so another pass may find a value next to it.
            if only_whole_values:
                break
        return text, all_found


# For code that has no project, and must treat stored text the same whether or not it was masked.
DEFAULT_MASKER = Masker(b"", MaskingRules())
