"""Ruling text out cheaply. One automaton reads a whole batch, and exact work is done only where it stops.

It reads stored text, escapes and all, and must stop wherever the exact rules could find something.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import re2

from skillops.masking import command_lines, inline_keys, keys, masks, value_formats

NUMBER, EMAIL, CREDENTIAL, KEY, ESCAPE, FLAG, KEY_AND_SPACE, IDIOM = range(8)

_BETWEEN = f"[ ().+＋－（）．{value_formats.DASHES}{value_formats.SPACES}-]"
_DIGIT = "[0-9０-９]"
_BEFORE = r"(?:^|[^0-9A-Za-z.]|(?:^|[^0-9])\.|\\[bfnrt]|(?i:tel|phone|mobile))"
_ANY = rf"(?:{_BETWEEN}{{0,3}}{_DIGIT})"
# Narrow enough to pass Unix times, dates and long fractions, which most JSON holds.
_NUMBERS = (
    rf"[1１][3-9３-９]{_ANY}{{9}}(?:[^0-9A-Za-z]|$)|[0０]{{0,2}}[8８][6６]{_ANY}{{11}}"
    rf"|[0０]{_DIGIT}{{2,4}}{_BETWEEN}{_ANY}{{5}}"
    rf"|{_DIGIT}{{3}}{_BETWEEN}{_DIGIT}{{3}}{_BETWEEN}{_DIGIT}{{4}}"
    rf"|[2-9２-９]{_DIGIT}{{3}}{_BETWEEN}?{_DIGIT}{{4}}{_ANY}{{7}}"
    rf"|(?:[1１][1-5１-５]|[2-8２-８]{_DIGIT}){_DIGIT}{{4}}{_ANY}{{11}}"
)
_BREAK = r"[^a-zA-Z0-9\x00]{0,2}"
_CLOSING = r"""(?:[\\"']*\]|[)）_.-])?"""
_QUOTE = r"""[\\"'*\s]*(?:\\+[nrt][\\\s]*)*"""


def _keys(words: str) -> str:
    return rf"(?i:(?:{words.replace('_', _BREAK)})(?:{_BREAK}(?:{keys.SUFFIXES})){{0,2}}){_CLOSING}{_QUOTE}"


_VALUED = "|".join(words for meaning, words in keys.ENDINGS.items() if meaning != keys.ACCOUNT)
_SIGNS = {
    NUMBER: rf"{_BEFORE}(?:{_NUMBERS})|[+＋]{_ANY}{{10}}|[(（]{_ANY}{{9}}",
    EMAIL: rf"(?:[@＠]|%40)[A-Za-z0-9０-９Ｘｘ.．－{value_formats.DASHES}-]+[.．][A-Za-zＸｘ]{{2}}",
    CREDENTIAL: rf"{value_formats.CREDENTIALS}|[Bb]earer [\w.~+/\\-]{{8}}"
    r"|:\\*/\\*/[^\s:/@]*:[^\s/@]+@|PRIVATE KEY-",
    KEY: rf"{_keys(_VALUED)}(?:[:=：是>]|为[^什]|is *[^a-z .]|,?{_QUOTE}(?i:value))"
    rf"|{_keys(keys.ENDINGS[masks.SECRET])}(?:is\b|(?:[,(]|\|\||\?\?)[\s\\nrt]*[\"'])|[密证]码"
    rf"|{_keys(keys.ENDINGS[keys.ACCOUNT])}:{_QUOTE}[\[{{{keys.SURNAMES}]|{_keys(keys.PERSONAL_TRAITS)}:"
    rf"|(?i:name){_QUOTE}:{_QUOTE}[{keys.SURNAMES}]",
    ESCAPE: r"\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}",
    FLAG: rf"""(?:^|[\s"'`\x00]|\\[nrt])(?:{command_lines.FLAG_HINT}|-[\w.-]*{_keys(_VALUED)}[\s"'=])""",
    KEY_AND_SPACE: rf"""(?i:{inline_keys.KEY_BEFORE_SPACE}|password to)(?: |\t|\\+t)+(?:\\*["']|[!-~]*[0-9])""",
    IDIOM: command_lines.IDIOM_HINT,
}


def re2_options() -> re2.Options:
    chosen = re2.Options()
    chosen.log_errors, chosen.never_capture, chosen.max_mem = False, True, 64 * 2**20
    return chosen


_any_sign = re2.compile("|".join(f"(?:{sign})" for sign in _SIGNS.values()).encode(), re2_options())
_each_sign = re2.Set.SearchSet(re2_options())
for _sign in _SIGNS.values():
    _each_sign.Add(_sign)
_each_sign.Compile()


def hints(text: str) -> Sequence[int]:
    """Which families of rules may find something."""
    return _each_sign.Match(text) or ()


def indexes_with_hints(texts: Sequence[bytes]) -> Iterator[int]:
    """The indexes of the texts in which any may."""
    whole = b"\0\0".join(texts)
    ends = list(accumulate(len(text) + 2 for text in texts))
    at = 0
    while at < len(whole) and (match := _any_sign.search(whole, at)):
        # A match may begin or end with the character beside a text, and each has one of its own.
        index = bisect_right(ends, match.start() + 1)
        yield index
        at = ends[index] - 1
