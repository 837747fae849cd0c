"""Requests and descriptions as words and vectors, in Chinese and English, with nothing to download."""

import re

from skillops.masking import masks

_HAN = "\u3400-\u9fff"
_TOKEN = re.compile(f"[{_HAN}]|[^\\W{_HAN}_]+")
_NUMBER = re.compile(r"\d+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def split(text: str) -> list[str]:
    """Words in lower case, and single Chinese characters."""
    return _TOKEN.findall(text.lower())


def split_normalised(text: str) -> list[str]:
    """The tokens with every number as 0, so that requests which differ in an order number are the same."""
    return split(_NUMBER.sub("0", masks.replace_masks(text)))


def split_camel_case(name: str) -> str:
    return _CAMEL.sub(" ", name)
