"""Requests and descriptions as words and vectors, in Chinese and English, with nothing to download."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from skillops.masking import masks

_HAN = "\u3400-\u9fff"
_TOKEN = re.compile(f"[{_HAN}]|[^\\W{_HAN}_]+")
_NUMBER = re.compile(r"\d+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Words that agree, refuse, point or hand over a number, and say nothing about what is wanted.
_FILLER = re.compile(
    r"(?>\b(?:yes|yeah|yep|yup|no|nope|ok|okay|sure|please|pls|right|correct|fine|alright|confirm|confirmed"
    r"|go|ahead|on|do|it|its|s|is|that|this|one|the|first|second|third|last|same|again|try|continue|proceed"
    r"|sounds|good|here|my|order|number|id|and|then)\b"
    r"|[a-z_-]*\d[a-z\d_-]*"
    r"|没问题|可以|确认|确定|同意|继续|麻烦|订?单号|第[一二三]|再试|一[次下]|[好的是对嗯行要不用就这那个样吧啊呀哦了请你]"
    r"|[\W_])*+"
)
LONGEST_FILLER = 60
HISTORY_TURNS = 3


def tokens(text: str) -> list[str]:
    """Words in lower case, and single Chinese characters."""
    return _TOKEN.findall(text.lower())


def shape(text: str) -> list[str]:
    """The tokens with every number as 0, so that requests which differ in an order number are the same."""
    return tokens(_NUMBER.sub("0", masks.replace_masks(text)))


def spelled_out(name: str) -> str:
    return _CAMEL.sub(" ", name)


def vectors(texts: Sequence[str]) -> Any:
    """A scipy CSR matrix of unit rows, by TF-IDF fitted on these texts. A text with no word is a zero row."""
    from skillops.suspects.space import Space

    return Space([shape(text) for text in texts]).fitted


def leans_on_history(request: str) -> bool:
    """Whether it means nothing without the turns before it: "好的", "yes please", a bare order number."""
    text = masks.replace_masks(request).strip().lower()
    return 0 < len(text) <= LONGEST_FILLER and bool(_FILLER.fullmatch(text))


def in_context(request: str, history: Sequence[Mapping[str, str]]) -> str:
    """The request, after the last exchange that had a subject if it has none of its own."""
    if not leans_on_history(request):
        return request
    said = [request]
    for message in reversed(history[-2 * HISTORY_TURNS :]):
        said.append(message["content"])
        if message["role"] == "user" and not leans_on_history(message["content"]):
            break
    return "\n".join(reversed(said))
