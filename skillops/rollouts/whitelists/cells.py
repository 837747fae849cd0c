"""One value of a list or table of user ids, and the id that it stands for."""

import re
from typing import NamedTuple, NoReturn

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest, TooLarge
from skillops.core.ids import INVISIBLE, MAX_LENGTH
from skillops.core.tables import SPREADSHEET_DIGITS

MAX_IDS = 100_000
MAX_VALUES = 250_000  # with repeats

SEPARATOR = re.compile("[,，、;；\t\u3000\r\n]|。$")
_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_EMPHASIZED = re.compile(r"`([^`]+)`|\*\*([^*]+)\*\*")
_QUOTED = re.compile(r"""=?"((?>[^"]++|"")*+)"|'([^']*)'|“([^“”]*)”|‘([^‘’]*)’|'([^']*)""")
_NUMBER = re.compile(r"\d+[.,]?\d*[eE]\+\d+|\d\.\d+[eE]\d+|\d+\.0+|\d{1,3}(,\d{3})+(\.0+)?")
_NO_VALUE = re.compile(r"#+|#N/A|#[A-Z/0]+[!?]|null|nan|none|n/a|\\N|:?-+:?|\.{3,}|…+|\((blank|空白)\)", re.I)
_LABEL = re.compile(r".*：.*|.*:")
_FULL_WIDTH = re.compile("[０-９Ａ-Ｚａ-ｚ]")


class Cell(NamedTuple):
    line: int
    text: str
    exact: bool = False  # marked as text, so no spreadsheet has made a number of it
    problem: str = ""  # a message for `refuse`, which matters only if this cell is taken
    headed: bool = False  # below a header, so it is not one itself


Row = list[Cell]


def without_invisible(text: str) -> str:
    while found := _INVISIBLE.search(text):  # `sub` would keep an object for each of millions
        text = text.replace(found[0], "")
    return text


def clean(line: int, text: str, *, exact: bool = False) -> Cell:
    """Without the space, quotes, and spreadsheet or Markdown marks around it."""
    text = without_invisible(text).strip()
    if emphasized := _EMPHASIZED.fullmatch(text):
        text = (emphasized[1] or emphasized[2]).strip()
    for _layer in range(2):  # a CSV file puts its own quotes around ="007"
        if quoted := _QUOTED.fullmatch(text):
            text, exact = quoted[quoted.lastindex or 0].replace('""', '"').strip(), True
    return Cell(line, text, exact)


def refuse(one: Cell, message: str) -> NoReturn:
    shown = one.text[:40] + "…" * (len(one.text) > 40)
    raise InvalidRequest(message % {"line": one.line, "value": repr(shown), "most": MAX_LENGTH})


def too_many() -> TooLarge:
    return TooLarge(
        _("A list may hold %(ids)s ids, or %(values)s values with repeats. For more, use a percentage.")
        % {"ids": f"{MAX_IDS:,}", "values": f"{MAX_VALUES:,}"}
    )


def lost_digits_message() -> str:
    return _(
        "Line %(line)d: a spreadsheet has made a number of %(value)s, so digits may be lost. Format the "
        "column "
        'as text and copy the ids from their source again. If the id is right, write it as ="ID".'
    )


def user_id(one: Cell) -> str:
    text = one.text
    if one.problem:
        refuse(one, one.problem)
    if len(text) > MAX_LENGTH:
        refuse(one, _("Line %(line)d: %(value)s is longer than %(most)d characters."))
    if _NUMBER.fullmatch(text) and not one.exact:
        refuse(one, lost_digits_message())
    if SEPARATOR.search(text):
        refuse(
            one, _("Line %(line)d: %(value)s may be several ids. Put each on a line, or send a JSON list.")
        )
    if text[0] in '"“”‘`' or text[-1] in '"“”’`' or (text[0] == "=" and not one.exact):
        refuse(
            one, _("Line %(line)d: %(value)s has a stray quote or a formula. Remove it, or send a JSON list.")
        )
    if "\ufffd" in text or not "".join(text.split()).isprintable():
        refuse(one, _("Line %(line)d: %(value)s holds an unreadable character. Save the list as UTF-8."))
    if _NO_VALUE.fullmatch(text) and not one.exact:
        refuse(one, _("Line %(line)d: %(value)s stands for a missing value. Remove it, or put it in quotes."))
    if _LABEL.fullmatch(text) and not one.exact:
        refuse(one, _("Line %(line)d: %(value)s looks like a label. Remove it, or put it in quotes."))
    if _FULL_WIDTH.search(text) and not one.exact:
        refuse(
            one,
            _("Line %(line)d: %(value)s has full-width letters or digits. Retype it, or put it in quotes."),
        )
    return text


def check_rounding(cells: list[Cell]) -> Cell | None:
    """The first long number that ends in zeros. One in ten does by chance, so it refuses only if most do."""
    long = [
        one for one in cells if len(one.text) > SPREADSHEET_DIGITS and one.text.isdecimal() and not one.exact
    ]
    zeroed = [one for one in long if not one.text[SPREADSHEET_DIGITS:].strip("0")]
    zeros = sum(len(one.text) - SPREADSHEET_DIGITS for one in zeroed)
    if zeros >= 2 and 2 * len(zeroed) > len(long):
        refuse(zeroed[0], lost_digits_message())
    return zeroed[0] if zeroed else None
