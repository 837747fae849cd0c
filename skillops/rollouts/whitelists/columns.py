"""Finds the column of user ids in a table.

`column` is the user's choice throughout: a header, a number from 1, ALL_COLUMNS, or empty to detect it.
Functions append to `notes` what they skipped or assumed, for the user to read.
"""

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
# Marks text as a title and not an id: a space, a colon, a leading #, or more Chinese than a name would have.
_TITLE_SIGN = re.compile(r"[\s:：]|^#|[\u4e00-\u9fff]{5}")


def id_columns(row: Row, column: str) -> list[int]:
    """The indexes of the row's cells that match `column` or, by default, the likeliest id header."""
    names = [normalise_header(cell.text) for cell in row]
    if column and not column.isdecimal():
        return [index for index, name in enumerate(names) if name and name == normalise_header(column)]
    matches = ([index for index, name in enumerate(names) if header.fullmatch(name)] for header in ID_HEADERS)
    if indexes := next(filter(None, matches), []):
        return indexes
    # A header such as "Email" does not pick one of several columns, but it is a header all the same.
    if column or count_filled(row) == 1:
        headers = [index for index, cell in enumerate(row) if cell.text and labels.is_header(cell.text)]
        return [index for index in headers if not column or index == int(column) - 1]
    return []


def find_header(rows: Sequence[Row], column: str) -> int | None:
    """The index of the header row, if there is one."""
    candidates = [index for index, row in enumerate(rows[:MAX_HEADER_ROW]) if id_columns(row, column)]
    # A title may be a word such as "Whitelist", with the real header below it.
    if wide_rows := [index for index in candidates if count_filled(rows[index]) > 1]:
        return wide_rows[0]
    # "Beta users" may be a title too, above the header "Email" or above a table with no known header.
    for index in candidates:
        next_row = rows[index + 1] if index + 1 < len(rows) else []
        if column or not any(labels.is_header(cell.text) for cell in next_row if cell.text):
            return index
    return None


def count_filled(row: Row) -> int:
    return sum(bool(cell.text) for cell in row)


def count_regular_rows(rows: Sequence[Row]) -> int:
    """Among the rows with several values, count those that have the commonest number of cells."""
    widths = Counter(len(row) for row in rows if count_filled(row) > 1 and not labels.is_title_or_total(row))
    return max(widths.values(), default=0)


def without_totals(rows: list[Row], notes: list[str]) -> list[Row]:
    skip_notes, data_rows = labels.SkipNotes(notes), []
    for row in rows:
        if labels.is_total_row(row):
            skip_notes.add(*row)
        else:
            data_rows.append(row)
    return data_rows


def take_column(
    rows: list[Row], column: str, notes: list[str], header_index: int | None = None
) -> list[Cell]:
    """Return the cells of the id column. Pass `header_index` if Markdown marks the header row."""
    has_markup = header_index is not None
    header_index = header_index if has_markup else find_header(rows, column)
    header = rows[header_index or 0]
    if column.isdecimal():
        indexes = [int(column) - 1] if 0 < int(column) <= max(map(len, rows)) else []
    else:
        indexes = id_columns(header, column)
        if has_markup and not column and count_filled(header) == 1:
            indexes = [position for position, cell in enumerate(header) if cell.text]
    if len(indexes) != 1:
        raise ambiguous_column(rows[header_index:], column)
    index = indexes[0]
    if header_index is None:
        return [row[index] for row in without_totals(rows, notes) if index < len(row)]
    title = header[index].text if index < len(header) else column
    _check_rows_above(rows[:header_index], header, notes)
    note = _("Line %(line)d is a header. The ids are those under %(name)s.")
    notes.append(note % {"line": header[0].line, "name": title})
    body = [row for row in rows[header_index + 1 :] if index >= len(row) or row[index].text != title]
    if repeat_count := len(rows) - header_index - 1 - len(body):
        notes.append(_("Repeats of the header, skipped: %(count)d") % {"count": repeat_count})
    body = without_totals(body, notes)
    if not body and count_filled(header) > 1:
        message = _("Line %(line)d is a header with no rows below it. If it holds ids, set the column to *.")
        cells.refuse(header[0], message)
    for row in body:
        if index and count_filled(row[len(header) :]):
            message = _("Line %(line)d has more values than the header. Quote any that holds a separator.")
            cells.refuse(row[0], message)
    ids = [row[index]._replace(below_header=True) for row in body if index < len(row) and row[index].text]
    if len(ids) < len(body):
        notes.append(_("Rows without an id, skipped: %(count)d") % {"count": len(body) - len(ids)})
    return ids


def _check_rows_above(rows: list[Row], header: Row, notes: list[str]) -> None:
    """Note the titles above the header as skipped, and refuse a row there that may hold ids."""
    # The last of ID_HEADERS matches weak headers such as `user`, which may themselves be ids.
    is_strong_header = not ID_HEADERS[-1].fullmatch(normalise_header(header[0].text))
    for row in rows:
        first = next(cell for cell in row if cell.text)
        is_title = labels.is_header(first.text) or (is_strong_header and _TITLE_SIGN.search(first.text))
        if count_filled(row) >= count_filled(header) and not is_title:
            message = _(
                "Line %(line)d: %(value)s stands above a header. Remove one of them, "
                "or set the column to * to take every value."
            )
            cells.refuse(first, message)
    if rows:
        notes.append(_("Lines above the header, skipped: %(count)d") % {"count": len(rows)})


def ambiguous_column(rows: Sequence[Row], column: str) -> InvalidRequest:
    """The error that lists the columns, and asks the user to choose one."""
    widest = max(rows[:MAX_HEADER_ROW], key=count_filled)[:20]
    choices = ", ".join(f"{index} ({cell.text[:30]})" for index, cell in enumerate(widest, 1) if cell.text)
    if column:
        message = _("No single column is called %(column)s. Give a header or a number: %(columns)s.")
    else:
        message = _(
            "This may be a table. Set the column to the header or number of the one with the user ids: "
            "%(columns)s. If every value is an id, set the column to *."
        )
    return InvalidRequest(message % {"column": column, "columns": choices}, field="column")
