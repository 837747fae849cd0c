"""What to look for in stored text, given what someone typed."""

import re
from typing import NamedTuple

from skillops.masking import masks
from skillops.masking.masker import Masker

_NUMBER = re.compile(r"[\d\W]{7,30}[Xx]?")
_HAN_SPACE = re.compile(r"(?<=[\u4e00-\u9fff]) +(?=[\u4e00-\u9fff])")


class SearchTerms(NamedTuple):
    texts: list[str]  # besides what was typed
    digests: list[str]  # each as it ends a mask


def for_substring(masker: Masker, typed: str) -> SearchTerms:
    masked, found = masker.apply(typed)
    texts, digests = [], masker.possible_digests(typed) | masker.possible_digests(_HAN_SPACE.sub("", typed))
    if len(found) == 1 and (found[0].start, found[0].end) == (0, len(typed)):
        # Calls that were stored unmasked most often hold the plain spelling.
        plain = masks.normalise(found[0].kind, typed)
        texts = [plain] if plain != typed.lower() else []
    elif found:
        texts = [masked]
    if _NUMBER.fullmatch(typed):
        digests.add(masker.value_digest(masks.PHONE, f"+{typed}"))
    return SearchTerms(texts, sorted(f"#{digest}]" for digest in digests))


def for_whole_value(masker: Masker, typed: str) -> list[str]:
    """What a whole value may have been stored as."""
    kinds = (masks.SECRET, masks.EMAIL, *masks.NUMBERS, masks.NAME, masks.ADDRESS, masks.CUSTOM)
    whole = [masker.mask(masks.Detection(0, 0, kind, typed)) for kind in kinds]
    return list(dict.fromkeys([typed, masker.text(typed), *whole]))
