"""The format of a mask, `[kind#digest]`, and the normalised form of a value that the digest is made from."""

import re
import unicodedata
from typing import NamedTuple

SECRET, EMAIL, PHONE, ID, CARD = "secret", "email", "phone", "id", "card"  # the kinds of mask
NAME, ADDRESS, CUSTOM = "name", "address", "masked"  # CUSTOM is for a project's own keys and patterns
NUMBERS = (PHONE, ID, CARD)  # the kinds whose values are numbers
DIGEST_BYTES = 7

PATTERN = rf"\[(?:secret|email|phone|id|card|name|address|masked)\#[0-9a-f]{{{2 * DIGEST_BYTES}}}\]"
MASK = re.compile(PATTERN)
# Five digits or more with a few letters around them, as in a passport, or an IBAN.
ONE_NUMBER = re.compile(
    r"\W{0,3}[A-Za-z]{0,4}(?>[\W_]{0,3}\d){5,34}+[A-Za-z]{0,2}\W?|[A-Z]{2}\d\d[A-Z0-9 ]{10,38}"
)
# Other identity documents mix letters and digits freely: C01X00T47, 军字第2001988号.
_ID_DOCUMENT = re.compile(r"(?=(?:\D*+\d){4})[\w()（）/-]{6,30}")

_NUMBER_PUNCTUATION = re.compile(r"\(0\)|[^0-9a-z]")
_CHINESE_PHONE = re.compile(r"86(1[3-9]\d{9}|0?(?:10|2\d|[3-9]\d\d)\d{7,8})")


class Detection(NamedTuple):
    """A range of text to mask. `value` is that text with its escapes decoded."""

    start: int
    end: int
    kind: str  # the kind of mask, such as PHONE
    value: str
    quote: str = ""  # written around the mask, so that a masked JSON number becomes a string


def is_number(kind: str, value: str) -> bool:
    """Whether a value under a key of this kind is a single number, rather than a sentence about one."""
    may_be_a_document = kind == ID and len(value) <= 30
    return bool(ONE_NUMBER.fullmatch(value) or (may_be_a_document and _ID_DOCUMENT.fullmatch(value)))


def normalise(kind: str, value: str) -> str:
    """One spelling for all the ways to write a value, so that they get the same digest."""
    if kind == SECRET:
        return value
    text = (value if value.isascii() else unicodedata.normalize("NFKC", value)).casefold()
    if kind not in NUMBERS:
        return " ".join(text.split()).replace("%40", "@")
    # A spreadsheet's column of numbers often arrives as floats.
    digits = text if text.isdigit() else _NUMBER_PUNCTUATION.sub("", text.removesuffix(".0"))
    return _national_number(digits, has_country_code="+" in text) if kind == PHONE else digits


def _national_number(digits: str, has_country_code: bool) -> str:
    """Drop the country code of Chinese and North American numbers, since people often leave it out."""
    if digits.startswith("00"):
        digits, has_country_code = digits[2:], True
    if (has_country_code or len(digits) == 13) and (match := _CHINESE_PHONE.fullmatch(digits)):
        digits = match[1]
    elif has_country_code and len(digits) == 11 and digits[0] == "1":
        digits = digits[1:]
    return digits.removeprefix("0")


def digest_in(mask: str) -> str:
    return mask[-1 - 2 * DIGEST_BYTES : -1]


def replace_masks(text: str, replacement: str = "0") -> str:
    """Replace each mask, so that text analysis treats it like any other number and not as words."""
    return MASK.sub(replacement, text) if "#" in text else text
