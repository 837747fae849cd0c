"""Telling a list of user ids from a table, in text that was pasted or uploaded."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from django.utils.translation import gettext as _

from skillops.core import tables
from skillops.rollouts.whitelists import cells, columns, labels, markdown
from skillops.rollouts.whitelists.cells import MAX_VALUES, Cell, Row

DELIMITERS = "\t,;，；、|\u3000 "
SAMPLE_ROWS = 200
SAMPLE_LENGTH = 50_000


def normalise(text: str, notes: list[str]) -> str:
    """With one kind of line end, and without what is only markup. Every line keeps its number."""
    text = cells.without_invisible(text)
    for line_end in ("\r\n", *"\r\x0b\x0c\x85\u2028\u2029"):
        text = text.replace(line_end, "\n")
    if text.count("\n") > MAX_VALUES:
        raise cells.too_many()
    text = re.sub(r'\A"?sep=.?"?(?=\n)', "", text)  # Excel's hint of the delimiter
    return markdown.without_markup(text, notes)


def find_ids(text: str, column: str, notes: list[str], *, is_csv: bool) -> Iterable[Cell]:
    """The ids in `plain` text. A `is_csv` file with several columns is never taken as a list."""
    if drawn := markdown.table_as_tsv(text):
        text, header_line = drawn
        rows = list(_rows(text, "\t", strict=True))
        if header_line and column != columns.ALL_COLUMNS and rows:
            at = next((index for index, row in enumerate(rows) if row[0].line == header_line), None)
            return columns.take_column(rows, column, notes, at)
    if column == columns.ALL_COLUMNS or not text.strip():
        return split_values(text, notes, every=True)
    head = text[:SAMPLE_LENGTH]
    samples = {
        mark: list(islice(_rows(head, mark), SAMPLE_ROWS))
        for mark in DELIMITERS
        if mark in head or mark == ","
    }
    mark = max(samples, key=lambda one: _delimiter_score(samples[one], one, column))
    sample = samples[mark]
    if not sample:
        return split_values(text, notes)
    at, header = _find_header(sample, mark, column), ""
    if at is not None and len(sample[at]) == 1 and not column.isdecimal():
        # Under a lone header, a line is not a row of a table.
        line, header = sample[at][0].line, sample[at][0].text
        columns.take_column(sample[: at + 1], column, notes)
        text = "\n" * line + "".join(text.split("\n", line)[line:])
        sample, column, at = sample[at + 1 :], "", None
    if column or at is not None:
        return columns.take_column(list(_rows(text, mark, strict=True)), column, notes)
    regular = columns.count_regular_rows(sample)
    if (regular > 1 and 2 * regular >= len(sample)) or (
        is_csv and regular and len(sample) > 1 and mark != " "
    ):
        raise columns.ambiguous_column(sample, "")
    return (
        (one._replace(headed=True) for one in split_values(text, notes, header=header))
        if header
        else split_values(text, notes)
    )


def _find_header(rows: list[Row], mark: str, column: str) -> int | None:
    """A header such as "User ID" is not two columns."""
    return None if mark == " " else columns.find_header(rows, column)


def _delimiter_score(rows: list[Row], mark: str, column: str) -> tuple[bool, bool, int]:
    """How well a delimiter explains the rows. A bar needs a header, since ids such as `auth0|a1` hold one."""
    at = _find_header(rows, mark, column)
    wide = at is not None and len(rows[at]) > 1
    return at is not None, wide, columns.count_regular_rows(rows) if wide or mark != "|" else -1


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[Row]:
    lines = (line.strip(" ") + "\n" for line in text.split("\n"))
    for line, values in tables.split_rows(lines, delimiter, strict=strict):
        row = [cells.clean(line, value) for value in values]
        if columns.count_filled(row):
            yield row


def split_values(text: str, notes: list[str], *, every: bool = False, header: str = "") -> Iterator[Cell]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    noted, budget = every or len(lines) == 1, MAX_VALUES
    left_out, after_quoted = labels.SkipNotes(notes), False
    for number, line in lines:
        parts = cells.SEPARATOR.split(line, MAX_VALUES)
        if (budget := budget - len(parts)) < 0:
            raise cells.too_many()
        pieces = [piece for part in parts if part and (piece := cells.clean(number, part)).text]
        # Quotes say that a word such as "Total" is an id, unless every value has them.
        is_literal = every or not pieces or (pieces[0].exact and not after_quoted)
        if not is_literal and len(lines) > 1 and (labels.is_total_row(pieces) or labels.is_title(pieces)):
            left_out.add(*pieces)
            continue
        found = []
        for piece in pieces:
            is_label = piece.text == header or labels.is_total(piece.text) or _is_later_header(piece.text)
            if is_label and not every and (after_quoted or not piece.exact):
                left_out.add(piece)
            else:
                found += _split_on_spaces(piece, every, bool(header))
            after_quoted = piece.exact
        if len(found) > 1 and not noted:
            notes.append(_("Line %(line)d has several values. Each is taken as an id.") % {"line": number})
            noted = True
        yield from found


def _is_later_header(text: str) -> bool:
    """Lists get pasted one below the other. Among ids, a plain word such as `mail` is one more."""
    return labels.is_header(text) and not re.fullmatch("[a-z]+", text)


def _split_on_spaces(piece: Cell, every: bool, headed: bool) -> list[Cell]:
    """Spaces part `u1 u2`, but perhaps not `Ann Lee` or `138 0013 8000`."""
    words = piece.text.split(maxsplit=MAX_VALUES)
    if len(words) > MAX_VALUES:
        raise cells.too_many()
    if piece.exact or len(words) == 1:
        return [piece]
    grouped = all(word.isdecimal() and len(word) <= 4 for word in words) and len(set(map(len, words))) > 1
    if not every and (grouped or not all(re.search(r"""[\d@]|^["'].*["']$""", word) for word in words)):
        if headed:
            return [piece]
        cells.refuse(
            piece,
            _("Line %(line)d: %(value)s has a space. Put quotes around one id, or commas between several."),
        )
    return [cells.clean(piece.line, word) for word in words]
