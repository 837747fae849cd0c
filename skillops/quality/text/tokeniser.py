"""Cuts text into words, for all of routing quality.

A word is a run of letters and digits, without case. Chinese and Japanese have no spaces, so each of their
characters is a word.
"""

import re
from functools import cache

from skillops.masking import masks

HAN = "\u3400-\u9fff"  # the Chinese characters, as a range for a regular expression
_UNSPACED = f"\u3040-\u30ff{HAN}"  # Japanese kana too
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_NUMBER = re.compile(r"\d+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENGLISH_SUFFIX = re.compile(r"(?<=\w{3})(?:ies|ing|ed|es|(?<!s)s|e|y)$")

Token = tuple[str, int, int]  # a word, with its start and end in the text


def split(text: str) -> list[str]:
    return _pattern().findall(text.casefold())


def split_normalised(text: str) -> list[str]:
    """The words with every number and mask as 0, so that requests differing in an order number are equal."""
    return split(_NUMBER.sub("0", masks.replace_masks(text)))


def locate(text: str, *, joiners: str = "", punctuation: bool = False) -> list[Token]:
    """The words with their positions.

    With `joiners`, those characters and `_` do not split a word. With `punctuation`, each sign is a token.
    """
    return [(match[0].casefold(), *match.span()) for match in _pattern(joiners, punctuation).finditer(text)]


def is_unspaced(word: str) -> bool:
    """Whether the word is a Chinese or Japanese character."""
    return bool(_UNSPACED_CHARACTER.fullmatch(word))


def stem(word: str) -> str:
    """The word without its English suffix, so that "refunds" and "refunded" match."""
    return _ENGLISH_SUFFIX.sub("", word)


def split_camel_case(name: str) -> str:
    return _CAMEL_CASE_BOUNDARY.sub(" ", name)


@cache
def _pattern(joiners: str = "", punctuation: bool = False) -> re.Pattern[str]:
    word = rf"[^\W_{_UNSPACED}]+"
    if joiners:
        word = rf"[^\W{_UNSPACED}]+(?:[{re.escape(joiners)}][^\W{_UNSPACED}]+)*"
    return re.compile(f"[{_UNSPACED}]|{word}" + (r"|\S" if punctuation else ""))
