"""A cheap first pass that says which rules could match a text, so that most text needs no other work.

Each family of rules has a hint: a loose RE2 pattern that must match wherever those rules could find
something. Hints are matched against text as it is stored, with its escapes.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import re2

from skillops.masking import command_lines, inline_keys, keys, masks, value_formats

NUMBER, EMAIL, CREDENTIAL, KEY, ESCAPE, FLAG, KEY_AND_SPACE, IDIOM = range(8)  # the hints, in _HINTS's order

_SEPARATOR = f"[ ().+＋－（）．{value_formats.DASHES}{value_formats.SPACES}-]"
_DIGIT = "[0-9０-９]"
_NUMBER_START = r"(?:^|[^0-9A-Za-z.]|(?:^|[^0-9])\.|\\[bfnrt]|(?i:tel|phone|mobile))"
_NEXT_DIGIT = rf"(?:{_SEPARATOR}{{0,3}}{_DIGIT})"
# Phone, card and ID numbers. It must not match Unix times, dates and long fractions, which most JSON holds.
# In order: a Chinese mobile, one with 86, a landline, a North American number, a card, a Chinese ID.
_NUMBERS = (
    rf"[1１][3-9３-９]{_NEXT_DIGIT}{{9}}(?:[^0-9A-Za-z]|$)|[0０]{{0,2}}[8８][6６]{_NEXT_DIGIT}{{11}}"
    rf"|[0０]{_DIGIT}{{2,4}}{_SEPARATOR}{_NEXT_DIGIT}{{5}}"
    rf"|{_DIGIT}{{3}}{_SEPARATOR}{_DIGIT}{{3}}{_SEPARATOR}{_DIGIT}{{4}}"
    rf"|[2-9２-９]{_DIGIT}{{3}}{_SEPARATOR}?{_DIGIT}{{4}}{_NEXT_DIGIT}{{7}}"
    rf"|(?:[1１][1-5１-５]|[2-8２-８]{_DIGIT}){_DIGIT}{{4}}{_NEXT_DIGIT}{{11}}"
)
_WORD_BREAK = r"[^a-zA-Z0-9\x00]{0,2}"
_KEY_CLOSING = r"""(?:[\\"']*\]|[)）_.-])?"""
_QUOTE = r"""[\\"'*\s]*(?:\\+[nrt][\\\s]*)*"""  # quotes and spaces around a key or value, maybe escaped


def _key(words: str) -> str:
    """A pattern for a key that ends with one of the words, up to its closing quote."""
    ending = rf"(?:{words.replace('_', _WORD_BREAK)})(?:{_WORD_BREAK}(?:{keys.SUFFIXES})){{0,2}}"
    return rf"(?i:{ending}){_KEY_CLOSING}{_QUOTE}"


_VALUE_KEYS = "|".join(words for meaning, words in keys.ENDINGS.items() if meaning != keys.ACCOUNT)
_HINTS = {
    NUMBER: rf"{_NUMBER_START}(?:{_NUMBERS})|[+＋]{_NEXT_DIGIT}{{10}}|[(（]{_NEXT_DIGIT}{{9}}",
    EMAIL: rf"(?:[@＠]|%40)[A-Za-z0-9０-９Ｘｘ.．－{value_formats.DASHES}-]+[.．][A-Za-zＸｘ]{{2}}",
    CREDENTIAL: rf"{value_formats.CREDENTIALS}|[Bb]earer [\w.~+/\\-]{{8}}"
    r"|:\\*/\\*/[^\s:/@]*:[^\s/@]+@|PRIVATE KEY-",
    KEY: rf"{_key(_VALUE_KEYS)}(?:[:=：是>]|为[^什]|is *[^a-z .]|,?{_QUOTE}(?i:value))"
    rf"|{_key(keys.ENDINGS[masks.SECRET])}(?:is\b|(?:[,(]|\|\||\?\?)[\s\\nrt]*[\"'])|[密证]码"
    rf"|{_key(keys.ENDINGS[keys.ACCOUNT])}:{_QUOTE}[\[{{{keys.SURNAMES}]|{_key(keys.PERSONAL_TRAITS)}:"
    rf"|(?i:name){_QUOTE}:{_QUOTE}[{keys.SURNAMES}]",
    ESCAPE: r"\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}",
    FLAG: rf"""(?:^|[\s"'`\x00]|\\[nrt])(?:{command_lines.FLAG_HINT}|-[\w.-]*{_key(_VALUE_KEYS)}[\s"'=])""",
    KEY_AND_SPACE: rf"""(?i:{inline_keys.KEY_BEFORE_SPACE}|password to)"""
    r"""(?: |\t|\\+t)+(?:\\*["']|[!-~]*[0-9])""",
    IDIOM: command_lines.IDIOM_HINT,
}


def re2_options() -> re2.Options:
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 64 * 2**20
    return options


_any_hint = re2.compile("|".join(f"(?:{hint})" for hint in _HINTS.values()).encode(), re2_options())
_each_hint = re2.Set.SearchSet(re2_options())
for _hint in _HINTS.values():
    _each_hint.Add(_hint)
_each_hint.Compile()


def hints(text: str) -> Sequence[int]:
    """The hints that match the text, as this module's constants."""
    return _each_hint.Match(text) or ()


def indexes_with_hints(texts: Sequence[bytes]) -> Iterator[int]:
    """The indexes of the texts that match any hint. Joining the texts lets one search skip many."""
    joined = b"\0\0".join(texts)
    ends = list(accumulate(len(text) + 2 for text in texts))
    position = 0
    while position < len(joined) and (match := _any_hint.search(joined, position)):
        # A match may include the character before or after a text, which is why two NULs separate them.
        index = bisect_right(ends, match.start() + 1)
        yield index
        position = ends[index] - 1
