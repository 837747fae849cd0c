"""One value in a list or table of user ids: strips its quoting, and checks that it is a usable id."""

import re
from typing import NamedTuple, NoReturn

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest, TooLarge
from skillops.core.ids import INVISIBLE, MAX_LENGTH
from skillops.core.tables import SPREADSHEET_DIGITS

MAX_IDS = 100_000
MAX_VALUES = 250_000  # values in one list, counting repeated ids

SEPARATOR = re.compile("[,，、;；\t\u3000\r\n]|。$")
_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_MARKDOWN_EMPHASIS = re.compile(r"`([^`]+)`|\*\*([^*]+)\*\*")
# "a", 'a', their typographic forms, and the spreadsheet's ="a" and 'a.
_QUOTED = re.compile(r"""=?"((?>[^"]++|"")*+)"|'([^']*)'|“([^“”]*)”|‘([^‘’]*)’|'([^']*)""")
# What a spreadsheet makes of a numeric id: 1.23E+17, 1042.0 or 1,042.
_REFORMATTED_NUMBER = re.compile(r"\d+[.,]?\d*[eE]\+\d+|\d\.\d+[eE]\d+|\d+\.0+|\d{1,3}(,\d{3})+(\.0+)?")
_NO_VALUE = re.compile(r"[-#:.…>~'·｀]+|#N/A|#[A-Z/0]+[!?]|null|nan|none|n/a|\\N|\((blank|空白)\)", re.I)
_LABEL = re.compile(r".*：.*|.*:")  # such as "Users:" or "用户ID：001"
_FULL_WIDTH = re.compile("[０-９Ａ-Ｚａ-ｚ]")


class Cell(NamedTuple):
    line: int  # its line or row number, from 1
    text: str
    is_literal: bool = False  # quoted or stored as text, so no spreadsheet has made a number of it
    problem: str = ""  # a message for `refuse`, raised only if this cell is used as an id
    below_header: bool = False  # a header was found above it, so it cannot be a header itself


Row = list[Cell]


def without_invisible(text: str) -> str:
    while match := _INVISIBLE.search(text):  # `re.sub` would hold an object for each of millions of matches
        text = text.replace(match[0], "")
    return text


def clean(line: int, text: str, *, is_literal: bool = False) -> Cell:
    """Make a cell of `text`, without the spaces, quotes and spreadsheet or Markdown marks around it."""
    text = without_invisible(text).strip()
    if emphasized := _MARKDOWN_EMPHASIS.fullmatch(text):
        text = (emphasized[1] or emphasized[2]).strip()
    for _layer in range(2):  # a CSV file puts its own quotes around ="007"
        if quoted := _QUOTED.fullmatch(text):
            text, is_literal = quoted[quoted.lastindex or 0].replace('""', '"').strip(), True
    return Cell(line, text, is_literal)


def refuse(cell: Cell, message: str) -> NoReturn:
    """Raise `message`, filled in with the cell's line and value."""
    excerpt = cell.text[:40] + "…" * (len(cell.text) > 40)
    raise InvalidRequest(message % {"line": cell.line, "value": repr(excerpt), "most": MAX_LENGTH})


def too_many() -> TooLarge:
    text = _("A list may hold %(ids)s ids, or %(values)s values with repeats. For more, use a percentage.")
    return TooLarge(text % {"ids": f"{MAX_IDS:,}", "values": f"{MAX_VALUES:,}"})


def lost_digits_message() -> str:
    return _(
        "Line %(line)d: a spreadsheet has made a number of %(value)s, so digits may be lost. Format the "
        'column as text and copy the ids from their source again. If the id is right, write it as ="ID".'
    )


def user_id(cell: Cell) -> str:
    """Return the cell's text, or refuse it if it looks damaged or is probably not one id."""
    if problem := cell.problem or _problem(cell.text, cell.is_literal):
        refuse(cell, problem)
    return cell.text


def _problem(text: str, is_literal: bool) -> str:
    if len(text) > MAX_LENGTH:
        return _("Line %(line)d: %(value)s is longer than %(most)d characters.")
    if _REFORMATTED_NUMBER.fullmatch(text) and not is_literal:
        return lost_digits_message()
    if SEPARATOR.search(text):
        return _("Line %(line)d: %(value)s may be several ids. Put each on a line, or send a JSON list.")
    if text[0] in '"“”‘`' or text[-1] in '"“”’`' or (text[0] == "=" and not is_literal):
        return _("Line %(line)d: %(value)s has a stray quote or a formula. Remove it, or send a JSON list.")
    if "\ufffd" in text or not "".join(text.split()).isprintable():
        return _("Line %(line)d: %(value)s holds an unreadable character. Save the list as UTF-8.")
    if _NO_VALUE.fullmatch(text) and not is_literal:
        return _("Line %(line)d: %(value)s stands for a missing value. Remove it, or put it in quotes.")
    if _LABEL.fullmatch(text) and not is_literal:
        return _("Line %(line)d: %(value)s looks like a label. Remove it, or put it in quotes.")
    if _FULL_WIDTH.search(text) and not is_literal:
        return _("Line %(line)d: %(value)s has full-width letters or digits. Retype it, or put it in quotes.")
    return ""


def check_rounding(cells: list[Cell]) -> Cell | None:
    """Return the first long number that ends in zeros, which a spreadsheet may have rounded.

    One number in ten ends in a zero by chance, so the list is refused only if most long numbers do.
    """
    numbers = (cell for cell in cells if cell.text.isdecimal() and not cell.is_literal)
    long_numbers = [cell for cell in numbers if len(cell.text) > SPREADSHEET_DIGITS]
    rounded = [cell for cell in long_numbers if not cell.text[SPREADSHEET_DIGITS:].strip("0")]
    zero_count = sum(len(cell.text) - SPREADSHEET_DIGITS for cell in rounded)
    if zero_count >= 2 and 2 * len(rounded) > len(long_numbers):
        refuse(rounded[0], lost_digits_message())
    return rounded[0] if rounded else None
