"""Reads the tables that people upload or paste (CSV, TSV and .xlsx), and escapes cells for CSV exports.

Sizes are checked before a table is built in memory. Finding the header, and what the columns mean, is left
to the caller.
"""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, Literal, NamedTuple
from xml.parsers import expat

from django.utils.translation import gettext as _
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from skillops.core.errors import InvalidRequest, TooLarge

MAX_HEADER_ROW = 20  # the last row in which to look for the header, since a title may stand above it
MAX_CELLS = 2_000_000
SPREADSHEET_DIGITS = 15  # a spreadsheet rounds longer numbers
# Excel spills a cell of over 32,767 UTF-16 units into the next row, where it could start a formula.
MAX_CELL_UNITS = 32_700  # leaves room for the note that `escape_cell` appends

# Limits for a workbook, which is a zip archive of XML parts.
MAX_UNPACKED_MIB = 32
MAX_PARTS = 2000
MAX_SHEET_ROWS = 250_000
# openpyxl makes a heavy object of each style, name or merged range, and holds a whole row in memory.
MAX_CELL_ELEMENTS = 1_500_000  # XML elements with a tag in _CELL_ELEMENTS
MAX_OTHER_ELEMENTS = 100_000

_CELL_ELEMENTS = frozenset(("row", "c", "v", "f", "is", "si", "t", "phoneticPr"))
_ZERO_PADDED_FORMAT = re.compile(r"(0+)(?:_.| |;.*)*")  # a cell's number format, such as 000000
_FORMULA_START = re.compile(r"[\t\r\n']|\s*[-=+@＝＋－＠]")
# What a spreadsheet would rewrite: 007, a long id, 12e45, version 1.10, or 3-4 as a date.
_LOOKS_NUMERIC = re.compile(r"0\d+|\d{12,}|\d*\.\d+|[\d.]+[eE][-+]?\d+|\d+(?:[-/:]\d+){1,2}")

CellKind = Literal[
    "text",
    "integer",  # as shown, with any leading zeros
    "inexact",  # a fraction, or a number so long that it was rounded
    "formatted",  # an integer in a custom format, which shows something other than its digits
    "other",  # a date, a truth value, an error, or a formula that was never computed
]


class Cell(NamedTuple):
    text: str
    kind: CellKind = "text"
    formula: str = ""  # the formula that computed it, if any
    is_merged: bool = False  # it repeats the cell above, with which it is merged
    width: int = 1  # how many columns it is merged across


Row = tuple[int, list[Cell]]  # the row's number in the sheet, from 1, and its cells
Sheets = dict[str, list[Row]]  # by title
_EMPTY = Cell("")  # a cell that holds nothing; compared by identity, to tell it from the text ""


def read_file(file: IO[bytes], max_mib: int) -> str | Sheets:
    """Return the rows of an .xlsx workbook, or the text of any other file, which must be UTF-8."""
    data = file.read(max_mib * 2**20 + 1)
    check_size(len(data), max_mib)
    if data.startswith(b"PK\x03\x04"):  # the signature of a zip archive
        return _read_workbook(data)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest(_("The file is not UTF-8 text. Save it as “CSV UTF-8” or as .xlsx.")) from None


def check_size(size: int, max_mib: int) -> None:
    if size > max_mib * 2**20:
        raise TooLarge(_("This is larger than %d MiB. Remove other columns, or split it.") % max_mib)


def split_rows(
    lines: Iterable[str], delimiter: str, *, max_cells: int = MAX_CELLS, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Parse delimited lines, which keep their line ends, into (first line's number, values).

    Without `strict`, bad quoting is tolerated or ends the rows. That is for trying out a delimiter.
    """

    def size_checked_lines() -> Iterator[str]:
        # Counted first, because the csv module splits a whole row before it returns any of it.
        cell_count = 0
        for line in lines:
            if (cell_count := cell_count + line.count(delimiter) + 1) > max_cells:
                raise _too_many_cells()
            yield line

    reader = csv.reader(size_checked_lines(), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = 1
    try:
        for values in reader:
            yield line_number, values
            line_number = reader.line_num + 1
    except csv.Error:
        if strict:
            text = _("Line %d: Check the quotation marks. A quote is stray or unclosed, or a value too long.")
            raise InvalidRequest(text % line_number) from None


def choose_sheet(titles: Collection[str], titles_with_header: Sequence[str], notes: list[str]) -> str:
    """The title of the only sheet, or of the only sheet with a header. Adds a note if others are skipped."""
    if len(titles) == 1:
        return next(iter(titles))
    if len(titles_with_header) != 1:
        raise InvalidRequest(_("Several sheets hold data: %s. Keep only one.") % ", ".join(titles))
    notes.append(_("Only the sheet %(sheet)s was read.") % {"sheet": titles_with_header[0]})
    return titles_with_header[0]


def escape_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run or rewrite, and cut what it cannot hold."""
    if not isinstance(value, str):
        return value
    max_bytes = 2 * MAX_CELL_UNITS
    if len(value) * 2 > MAX_CELL_UNITS and len(encoded := value.encode("utf-16-le")) > max_bytes:
        value = encoded[:max_bytes].decode("utf-16-le", errors="ignore") + "…[cut; whole in JSON Lines]"
    return f"'{value}" if _FORMULA_START.match(value) or _LOOKS_NUMERIC.fullmatch(value.strip()) else value


def _too_many_cells() -> TooLarge:
    return TooLarge(_("The table is too large to read. Copy the columns that are needed into a new file."))


def _read_workbook(data: bytes) -> Sheets:
    """Return the non-empty rows of each visible sheet that has any."""
    try:
        merges = _scan_archive(data)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl drops
            sheets = _read_sheets(data, merges, results=False)
            if any(cell.formula for rows in sheets.values() for _number, cells in rows for cell in cells):
                _fill_in_results(sheets, _read_sheets(data, merges, results=True))
        return sheets
    except InvalidRequest:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        message = _("The file is not a readable .xlsx workbook. Save it again as .xlsx or CSV.")
        raise InvalidRequest(message) from error


def _scan_archive(data: bytes) -> dict[str, list[str]]:
    """Count the XML elements without building them. Return each part's merged ranges, such as B2:B5."""
    merges = defaultdict[str, list[str]](list)
    cell_elements = other_elements = elements_in_row = 0

    def on_element(part: str, name: str, attributes: dict[str, str]) -> None:
        nonlocal cell_elements, other_elements, elements_in_row
        name = name.rpartition(":")[2]
        elements_in_row = 0 if name in ("row", "si") else elements_in_row + 1  # si: a shared string
        if name in _CELL_ELEMENTS:
            cell_elements += 1
        else:
            other_elements += 1
        if cell_elements > MAX_CELL_ELEMENTS or max(other_elements, elements_in_row) > MAX_OTHER_ELEMENTS:
            raise _too_many_cells()
        if name == "mergeCell":
            merges[part].append(attributes["ref"])

    for part, content in _archive_parts(data):
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise ValueError("XML entities could expand without limit")
        if content.count(b"=") > 2 * MAX_CELL_ELEMENTS:  # one element could have millions of attributes
            raise _too_many_cells()
        parser = expat.ParserCreate()
        parser.StartElementHandler = partial(on_element, part)
        with suppress(expat.ExpatError):  # the part is a picture, or openpyxl will stop at the same place
            parser.Parse(content, True)
    return merges


def _archive_parts(data: bytes) -> Iterator[tuple[str, bytes]]:
    if data.count(b"PK\x01\x02") > MAX_PARTS:  # the signature of an entry in a zip's directory
        raise _too_many_cells()
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # The declared sizes can be trusted, because reading a part stops at its declared size.
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_MIB * 2**20:
            raise _too_many_cells()
        for part in archive.infolist():
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("a workbook's parts are stored or deflated")
            with archive.open(part) as content:
                yield part.filename, content.read(part.file_size)


class _LimitedArchive(zipfile.ZipFile):
    """Stops a workbook that lists one part as thousands of sheets. openpyxl opens each sheet twice."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self.times_opened = Counter[str]()

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        self.times_opened[name] += 1
        if self.times_opened[name] > 4:
            raise _too_many_cells()
        return super().open(name, *arguments, **options)


def _read_sheets(data: bytes, merges: dict[str, list[str]], *, results: bool) -> Sheets:
    """openpyxl gives either the formulas or, with `results`, the values that were saved for them."""
    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=results, keep_links=False)
    reader.archive = _LimitedArchive(data)
    reader.read()
    sheets: Sheets = {}
    cells_left = MAX_CELLS
    sheet: Any  # openpyxl's type stubs lack the private path of a sheet's part
    for sheet in reader.wb.worksheets:
        if sheet.sheet_state != "visible":
            continue
        for number, cells in _sheet_rows(sheet, merges[sheet._worksheet_path]):
            if (cells_left := cells_left - len(cells) - 1) < 0:
                raise _too_many_cells()
            if any(cell is not _EMPTY and not cell.is_merged for cell in cells):
                sheets.setdefault(sheet.title, []).append((number, cells))
                if len(sheets[sheet.title]) > MAX_SHEET_ROWS:
                    raise _too_many_cells()
    return sheets


def _sheet_rows(sheet: Any, merges: list[str]) -> Iterator[Row]:
    """A merged range stores its value only in its top row, so repeat that value in the rows below."""
    merges_by_top_row = defaultdict[int, list[tuple[int, int, int]]](list)
    for left, top, right, bottom in map(range_boundaries, merges):
        if left and top and right and bottom:
            merges_by_top_row[top].append((left - 1, right - left + 1, bottom))
    open_merges: dict[int, tuple[Cell, int]] = {}  # by column: the cell, and the last row that it covers
    sheet.reset_dimensions()  # some programs save a wrong size, which would cut rows off
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(_convert_cell, row))
        open_merges = {column: merge for column, merge in open_merges.items() if number <= merge[1]}
        for column, (cell, _bottom) in open_merges.items():
            cells += [_EMPTY] * (column + 1 - len(cells))
            if cells[column] is _EMPTY:
                cells[column] = cell
        for column, width, bottom in merges_by_top_row.get(number, ()):
            if column < len(cells) and cells[column] is not _EMPTY:
                cells[column] = cells[column]._replace(width=width)
                open_merges[column] = cells[column]._replace(is_merged=True), bottom
        yield number, cells


def _fill_in_results(sheets: Sheets, results: Sheets) -> None:
    """Replace each formula with its saved result, if it has one."""
    for title, rows in sheets.items():
        results_by_row = dict(results.get(title, ()))
        for number, cells in rows:
            for column, result in enumerate(results_by_row.get(number, ())):
                if cells[column].formula and result is not _EMPTY:
                    cells[column] = result._replace(formula=cells[column].formula)


def _convert_cell(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return Cell("") if cell.data_type == "str" else _EMPTY  # "str" is a formula's result of ""
    if cell.data_type == "s":  # openpyxl's types: "s" is a string, "n" a number and "f" a formula
        return Cell(value.replace("_x000D_", "\r"))  # how Excel stores a carriage return
    if cell.data_type != "n":
        return Cell(str(value), "other", str(value) if cell.data_type == "f" else "")
    if abs(value) >= 10**SPREADSHEET_DIGITS or value != int(value):
        return Cell(str(value), "inexact")
    zero_padding = _ZERO_PADDED_FORMAT.fullmatch(cell.number_format)
    if not zero_padding and "00" in cell.number_format.partition(".")[0]:
        return Cell(str(value), "formatted")
    return Cell(str(int(value)).zfill(len(zero_padding[1]) if zero_padding else 0), "integer")
