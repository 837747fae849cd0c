"""Finding the user ids in rows of cells: under a header, in a numbered column, or everywhere."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from django.utils.translation import gettext as _

from skillops.errors import Refused
from skillops.rollouts import cells
from skillops.rollouts.cells import Cell, Row

EVERY = "*"
HEADER_WITHIN = 20  # rows
# Surest first: beside `user_id`, a column named `id` numbers the rows.
HEADERS = (
    re.compile(r"(end)?userids?|uids?|targetingkey|用户(id|编号|标识)(列表)?"),
    re.compile(
        r"(customer|member|account|open|employee)ids?|(客户|会员|账号|员工)(id|编号)|工号|whitelist|白名单"
    ),
    re.compile(r"ids?|users?|用户|账号"),
)
_PROSE = re.compile(r"[\s:：]|^#|[\u4e00-\u9fff]{5}")  # a title, which is longer than a Chinese name


def _folded(text: str) -> str:
    return re.sub(r"[\s_.:*#-]", "", unicodedata.normalize("NFKC", text[:200]).casefold())


def named(row: Row, column: str) -> list[int]:
    """Where the row has the header `column`, or without one, the surest of the usual headers."""
    names = [_folded(one.text) for one in row]
    if column and not column.isdecimal():
        return [index for index, name in enumerate(names) if name and name == _folded(column)]
    matches = ([index for index, name in enumerate(names) if header.fullmatch(name)] for header in HEADERS)
    return next(filter(None, matches), [])


def header_at(rows: Sequence[Row], column: str) -> int | None:
    found = [index for index, row in enumerate(rows[:HEADER_WITHIN]) if named(row, column)]
    # A title may be a word such as "Whitelist", with the real header below it.
    wide = [index for index in found if filled(rows[index]) > 1]
    return next(iter(wide or found), None)


def filled(row: Row) -> int:
    return sum(bool(one.text) for one in row)


def regularity(rows: Sequence[Row]) -> int:
    """How many rows have the commonest number of cells, among those with several values."""
    return max(Counter(len(row) for row in rows if filled(row) > 1).values(), default=0)


def take(rows: list[Row], column: str, notes: list[str]) -> list[Cell]:
    """One column of a table."""
    at = header_at(rows, column)
    header = rows[at or 0]
    if column.isdecimal():
        places = [int(column) - 1] if 0 < int(column) <= max(map(len, rows)) else []
    else:
        places = named(header, column)
    if len(places) != 1:
        raise choose(rows[at:], column)
    place = places[0]
    if at is None:
        return [row[place] for row in rows if place < len(row)]
    title = header[place].text if place < len(header) else column
    _skip_above(rows[:at], header, notes)
    notes.append(
        _("Line %(line)d is a header. The ids are those under %(name)s.")
        % {"line": header[0].line, "name": title}
    )
    body = [row for row in rows[at + 1 :] if place >= len(row) or row[place].text != title]
    if not body and filled(header) > 1:
        message = _("Line %(line)d is a header with no rows below it. If it holds ids, set the column to *.")
        cells.refuse(header[0], message)
    for row in body:
        if place and filled(row[len(header) :]):
            cells.refuse(
                row[0],
                _("Line %(line)d has more values than the header. Quote any that holds a separator."),
            )
    taken = [row[place] for row in body if place < len(row) and row[place].text]
    if len(taken) < len(body):
        notes.append(_("Rows without an id, skipped: %(count)d") % {"count": len(body) - len(taken)})
    return taken


def _skip_above(above: list[Row], header: Row, notes: list[str]) -> None:
    sure = not HEADERS[-1].fullmatch(_folded(header[0].text))  # among ids, `user` may be one more
    for row in above:
        first = next(one for one in row if one.text)
        if filled(row) >= filled(header) and not (sure and _PROSE.search(first.text)):
            cells.refuse(
                first,
                _(
                    "Line %(line)d: %(value)s stands above a header. Remove one of them, "
                    "or set the column to * to take every value."
                ),
            )
    if above:
        notes.append(_("Lines above the header, skipped: %(count)d") % {"count": len(above)})


def choose(rows: Sequence[Row], column: str) -> Refused:
    widest = max(rows[:HEADER_WITHIN], key=filled)
    listed = ", ".join(f"{index} ({one.text[:30]})" for index, one in enumerate(widest[:20], 1) if one.text)
    if column:
        message = _("No single column is called %(column)s. Give a header or a number: %(columns)s.")
    else:
        message = _(
            "This may be a table. Set the column to the header or number of the one with the user ids: "
            "%(columns)s. If every value is an id, set the column to *."
        )
    return Refused(message % {"column": column, "columns": listed}, field="column")
