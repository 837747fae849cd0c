"""Finding the user ids in rows of cells: under a header, in a numbered column, or everywhere."""

import re
from collections import Counter
from collections.abc import Sequence

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.core.tables import MAX_HEADER_ROW
from skillops.rollouts.whitelists import cells, labels
from skillops.rollouts.whitelists.cells import Cell, Row
from skillops.rollouts.whitelists.labels import ID_HEADERS, normalise_header

ALL_COLUMNS = "*"
_PROSE = re.compile(r"[\s:：]|^#|[\u4e00-\u9fff]{5}")  # a title, which is longer than a Chinese name


def id_columns(row: Row, column: str) -> list[int]:
    """Where the row has the header `column`, or without one, the surest of the usual headers."""
    names = [normalise_header(one.text) for one in row]
    if column and not column.isdecimal():
        return [index for index, name in enumerate(names) if name and name == normalise_header(column)]
    matches = ([index for index, name in enumerate(names) if header.fullmatch(name)] for header in ID_HEADERS)
    if found := next(filter(None, matches), []):
        return found
    # "Email" does not say which of several columns holds the ids, but it does say that it is no id itself.
    if column or count_filled(row) == 1:
        places = [index for index, one in enumerate(row) if one.text and labels.is_header(one.text)]
        return [index for index in places if not column or index == int(column) - 1]
    return []


def find_header(rows: Sequence[Row], column: str) -> int | None:
    found = [index for index, row in enumerate(rows[:MAX_HEADER_ROW]) if id_columns(row, column)]
    # A title may be a word such as "Whitelist", with the real header below it.
    wide = [index for index in found if count_filled(rows[index]) > 1]
    if wide:
        return wide[0]
    # "Beta users" may be a title too, above the header "Email" or above a table with no known header.
    for at in found:
        below = rows[at + 1] if at + 1 < len(rows) else []
        if column or not any(labels.is_header(one.text) for one in below if one.text):
            return at
    return None


def count_filled(row: Row) -> int:
    return sum(bool(one.text) for one in row)


def count_regular_rows(rows: Sequence[Row]) -> int:
    """How many rows have the commonest number of cells, among those with several values."""
    several = (
        row
        for row in rows
        if count_filled(row) > 1 and not (labels.is_total_row(row) or labels.is_title(row))
    )
    return max(Counter(map(len, several)).values(), default=0)


def without_totals(rows: list[Row], notes: list[str]) -> list[Row]:
    left_out, kept = labels.SkipNotes(notes), []
    for row in rows:
        if labels.is_total_row(row):
            left_out.add(*row)
        else:
            kept.append(row)
    return kept


def take_column(rows: list[Row], column: str, notes: list[str], at: int | None = None) -> list[Cell]:
    """One column of a table. `at` is the header's row, where the table's form shows it."""
    marked = at is not None
    at = at if marked else find_header(rows, column)
    header = rows[at or 0]
    if column.isdecimal():
        places = [int(column) - 1] if 0 < int(column) <= max(map(len, rows)) else []
    else:
        places = id_columns(header, column)
        if marked and not column and count_filled(header) == 1:
            places = [index for index, one in enumerate(header) if one.text]
    if len(places) != 1:
        raise ambiguous_column(rows[at:], column)
    place = places[0]
    if at is None:
        return [row[place] for row in without_totals(rows, notes) if place < len(row)]
    title = header[place].text if place < len(header) else column
    _check_rows_above(rows[:at], header, notes)
    notes.append(
        _("Line %(line)d is a header. The ids are those under %(name)s.")
        % {"line": header[0].line, "name": title}
    )
    body = [row for row in rows[at + 1 :] if place >= len(row) or row[place].text != title]
    if repeats := len(rows) - at - 1 - len(body):
        notes.append(_("Repeats of the header, skipped: %(count)d") % {"count": repeats})
    body = without_totals(body, notes)
    if not body and count_filled(header) > 1:
        message = _("Line %(line)d is a header with no rows below it. If it holds ids, set the column to *.")
        cells.refuse(header[0], message)
    for row in body:
        if place and count_filled(row[len(header) :]):
            cells.refuse(
                row[0],
                _("Line %(line)d has more values than the header. Quote any that holds a separator."),
            )
    taken = [row[place]._replace(headed=True) for row in body if place < len(row) and row[place].text]
    if len(taken) < len(body):
        notes.append(_("Rows without an id, skipped: %(count)d") % {"count": len(body) - len(taken)})
    return taken


def _check_rows_above(above: list[Row], header: Row, notes: list[str]) -> None:
    sure = not ID_HEADERS[-1].fullmatch(normalise_header(header[0].text))  # among ids, `user` may be one more
    for row in above:
        first = next(one for one in row if one.text)
        is_title = labels.is_header(first.text) or (sure and _PROSE.search(first.text))
        if count_filled(row) >= count_filled(header) and not is_title:
            cells.refuse(
                first,
                _(
                    "Line %(line)d: %(value)s stands above a header. Remove one of them, "
                    "or set the column to * to take every value."
                ),
            )
    if above:
        notes.append(_("Lines above the header, skipped: %(count)d") % {"count": len(above)})


def ambiguous_column(rows: Sequence[Row], column: str) -> InvalidRequest:
    widest = max(rows[:MAX_HEADER_ROW], key=count_filled)
    listed = ", ".join(f"{index} ({one.text[:30]})" for index, one in enumerate(widest[:20], 1) if one.text)
    if column:
        message = _("No single column is called %(column)s. Give a header or a number: %(columns)s.")
    else:
        message = _(
            "This may be a table. Set the column to the header or number of the one with the user ids: "
            "%(columns)s. If every value is an id, set the column to *."
        )
    return InvalidRequest(message % {"column": column, "columns": listed}, field="column")
