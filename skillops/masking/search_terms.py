"""Turns what someone typed into the terms that find it in stored text, whether or not it was masked."""

import re
from typing import NamedTuple

from skillops.masking import masks
from skillops.masking.masker import Masker

_NUMBER = re.compile(r"[\d\W]{7,30}[Xx]?")
_SPACE_IN_CHINESE = re.compile(r"(?<=[\u4e00-\u9fff]) +(?=[\u4e00-\u9fff])")


class SearchTerms(NamedTuple):
    texts: list[str]  # to search for in addition to what was typed
    digests: list[str]  # the ends of masks: `#digest]`


def for_substring(masker: Masker, typed: str) -> SearchTerms:
    masked, found = masker.apply(typed)
    texts, digests = (
        [],
        masker.possible_digests(typed) | masker.possible_digests(_SPACE_IN_CHINESE.sub("", typed)),
    )
    if len(found) == 1 and (found[0].start, found[0].end) == (0, len(typed)):
        # Calls that were stored unmasked most often hold the normalised spelling.
        plain = masks.normalise(found[0].kind, typed)
        texts = [plain] if plain != typed.lower() else []
    elif found:
        texts = [masked]
    if _NUMBER.fullmatch(typed):
        digests.add(masker.value_digest(masks.PHONE, f"+{typed}"))
    return SearchTerms(texts, sorted(f"#{digest}]" for digest in digests))


def for_whole_value(masker: Masker, typed: str) -> list[str]:
    """Every form in which this exact value may have been stored."""
    kinds = (masks.SECRET, masks.EMAIL, *masks.NUMBERS, masks.NAME, masks.ADDRESS, masks.CUSTOM)
    whole_masks = [masker.mask(masks.Detection(0, 0, kind, typed)) for kind in kinds]
    return list(dict.fromkeys([typed, masker.text(typed), *whole_masks]))
