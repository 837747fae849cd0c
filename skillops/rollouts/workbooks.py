"""The cells of an uploaded .xlsx file, as its author saw them."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl
from django.utils.translation import gettext as _

from skillops.errors import Refused, TooLarge
from skillops.rollouts import cells
from skillops.rollouts.cells import Cell, Row

MAX_UNPACKED_MIB = 32
_PADDED = re.compile(r"(0+)(?:_.| |;.*)*")


def sheets(data: bytes) -> dict[str, list[Row]]:
    """The rows of each visible sheet that has any."""
    try:
        _check_size(data)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl drops
            found = _read(data, computed=False)
            if any(one.data_type == "f" for rows in found.values() for _line, row in rows for one in row):
                found = _with_results(found, _read(data, computed=True))
            return {
                title: [[_cell(line, one) for one in row] for line, row in rows]
                for title, rows in found.items()
            }
    except Refused:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise Refused(
            _("The file is not a readable .xlsx workbook. Save it again as .xlsx or CSV.")
        ) from error


Sheets = dict[str, list[tuple[int, list[Any]]]]


def _check_size(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # Reading a part stops at the size that it declares.
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_MIB * 2**20:
            raise _too_large()
        for part in archive.infolist():
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("a workbook is deflated")
            with archive.open(part) as content:
                if b"<!ENTITY" in content.read(part.file_size).replace(b"\0", b""):
                    raise ValueError("entities would unpack further")


def _too_large() -> TooLarge:
    return TooLarge(_("The workbook is too large to read. Copy the column of ids into a file of its own."))


def _read(data: bytes, *, computed: bool) -> Sheets:
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed, keep_links=False)
    found: Sheets = {}
    budget = cells.MAX_CELLS
    for title, line, row in _rows(book):
        if (budget := budget - len(row) - 1) < 0:
            raise _too_large()
        if any(one.value is not None or one.data_type == "str" for one in row):
            found.setdefault(title, []).append((line, list(row)))
            if len(found[title]) > cells.MAX_VALUES:
                raise cells.too_many()
    return found


def _rows(book: Any) -> Iterator[tuple[str, int, tuple[Any, ...]]]:
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some writers state them wrongly, which would cut rows off
            for line, row in enumerate(sheet.iter_rows(), 1):
                yield sheet.title, line, row


def _with_results(written: Sheets, computed: Sheets) -> Sheets:
    """A formula that was never computed stays a formula."""
    for title, rows in written.items():
        results = dict(computed.get(title, ()))
        for line, row in rows:
            for index, result in enumerate(results.get(line, ())):
                if result.value is not None or result.data_type == "str":
                    row[index] = result
    return written


def _cell(line: int, one: Any) -> Cell:
    value = one.value
    if value is None:
        return Cell(line, "")
    if one.data_type == "s":
        # An id that was damaged before it was pasted here as text is still damaged.
        return cells.cell(line, value, exact=value.strip().isascii() and value.strip().isdecimal())
    if one.data_type != "n":
        problem = _("Line %(line)d: %(value)s is a date, a formula or an error. Enter the id as text.")
        return Cell(line, str(value), problem=problem)
    if abs(value) >= 10**cells.SPREADSHEET_DIGITS or value != int(value):
        return Cell(line, str(value), problem=cells.damaged())
    padded = _PADDED.fullmatch(one.number_format)
    if not padded and "00" in one.number_format.partition(".")[0]:
        problem = _("Line %(line)d: %(value)s is shown in a number format of its own. Enter the id as text.")
        return Cell(line, str(value), problem=problem)
    return Cell(line, str(int(value)).zfill(len(padded[1]) if padded else 0), exact=True)
