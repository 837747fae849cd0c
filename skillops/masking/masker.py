"""Replacing what the rules find with masks."""

from skillops.masking import masks
from skillops.masking.detector import Detector
from skillops.masking.masks import Detection
from skillops.masking.rules import MaskingRules

PASSES = 4


class Masker:
    def __init__(self, key: bytes, rules: MaskingRules) -> None:
        self._key, self.finder = key, Detector(rules)

    def digest(self, data: bytes) -> str:
        return masks.digest(self._key, data)

    def value_digest(self, kind: str, value: str) -> str:
        return self.digest(masks.normalise(kind, value).encode())

    def possible_digests(self, value: str) -> set[str]:
        """Every digest that the value has if some rule masks it whole."""
        kinds = [masks.SECRET, masks.NAME, *(kind for kind in masks.NUMBERS if masks.is_number(kind, value))]
        return {self.value_digest(kind, value) for kind in kinds}

    def mask(self, found: Detection) -> str:
        return f"[{found.kind}#{self.value_digest(found.kind, found.value)}]"

    def text(self, text: str) -> str:
        return self.apply(text)[0]

    def json(self, stored: str) -> str:
        return self.apply(stored, is_json=True)[0]

    def apply(self, text: str, is_json: bool = False) -> tuple[str, list[Detection]]:
        """The masked text, and what was in it."""
        return self.replace(self.finder, text, is_json)

    def replace(self, finder: Detector, text: str, is_json: bool = False) -> tuple[str, list[Detection]]:
        """The same for what another finder finds."""
        everything: list[Detection] = []
        for _ in range(PASSES):
            found = finder.in_json(text) if is_json else finder.in_value(text)
            if not found:
                break
            pieces: list[str] = []
            done, whole = 0, is_json
            for one in found:
                pieces += (text[done : one.start], one.quote, self.mask(one), one.quote)
                whole = whole and bool(one.quote or text[one.start - 1] == text[one.end] == '"')
                done = one.end
            text = "".join([*pieces, text[done:]])
            everything += found
            # A mask within a text is a new boundary, beside which another value may now stand free.
            if whole:
                break
        return text, everything


# For reading stored text alike whether or not it was masked, where no project is at hand.
DEFAULT_MASKER = Masker(b"", MaskingRules())
