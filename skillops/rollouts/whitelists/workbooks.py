"""The cells of an uploaded .xlsx file, as its author saw them."""

import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any
from xml.parsers import expat

from django.utils.translation import gettext as _
from openpyxl.reader.excel import ExcelReader

from skillops.core.errors import InvalidRequest, TooLarge
from skillops.rollouts.whitelists import cells, labels
from skillops.rollouts.whitelists.cells import Cell, Row

MAX_UNPACKED_MIB = 32
MAX_PARTS = 2000
# Elements of XML. openpyxl makes a heavy object of each style, name or merged range, and holds a row whole.
MAX_CELL_ELEMENTS = 1_500_000
MAX_OTHER_ELEMENTS = 100_000
_OF_CELLS = frozenset(("row", "c", "v", "f", "is", "si", "t", "phoneticPr"))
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
    except InvalidRequest:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InvalidRequest(
            _("The file is not a readable .xlsx workbook. Save it again as .xlsx or CSV.")
        ) from error


Sheets = dict[str, list[tuple[int, list[Any]]]]


def _check_size(data: bytes) -> None:
    if data.count(b"PK\x01\x02") > MAX_PARTS:
        raise _too_large()
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # Reading a part stops at the size that it declares.
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_MIB * 2**20:
            raise _too_large()
        census = _Census()
        for part in archive.infolist():
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("a workbook is deflated")
            with archive.open(part) as content:
                census.take(content.read(part.file_size))


class _Census:
    """Counts elements without building them."""

    def __init__(self) -> None:
        self.of_cells = self.others = self.since_row = 0

    def take(self, content: bytes) -> None:
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise ValueError("entities would unpack further")
        if content.count(b"=") > 2 * MAX_CELL_ELEMENTS:  # attributes, which one element may have millions of
            raise _too_large()
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        with suppress(expat.ExpatError):  # a picture; or openpyxl will stop at the same place
            parser.Parse(content, True)

    def _start(self, name: str, _attributes: object) -> None:
        name = name.rpartition(":")[2]
        self.since_row = 0 if name in ("row", "si") else self.since_row + 1
        if name in _OF_CELLS:
            self.of_cells += 1
        else:
            self.others += 1
        if self.of_cells > MAX_CELL_ELEMENTS or max(self.others, self.since_row) > MAX_OTHER_ELEMENTS:
            raise _too_large()


class _Archive(zipfile.ZipFile):
    """A sheet is opened twice. A workbook that lists one part as thousands of sheets is stopped."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self.opened = Counter[str]()

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        self.opened[name] += 1
        if self.opened[name] > 4:
            raise _too_large()
        return super().open(name, *arguments, **options)


def _too_large() -> TooLarge:
    return TooLarge(_("The workbook is too large to read. Copy the column of ids into a file of its own."))


def _read(data: bytes, *, computed: bool) -> Sheets:
    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=computed, keep_links=False)
    reader.archive = _Archive(data)
    reader.read()
    found: Sheets = {}
    budget = cells.MAX_CELLS
    for title, line, row in _rows(reader.wb):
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
    """A formula that was never computed stays a formula, and so does one that adds up a column."""
    for title, rows in written.items():
        results = dict(computed.get(title, ()))
        for line, row in rows:
            for index, result in enumerate(results.get(line, ())):
                is_total = row[index].data_type == "f" and labels.is_total(str(row[index].value))
                if not is_total and (result.value is not None or result.data_type == "str"):
                    row[index] = result
    return written


def _cell(line: int, one: Any) -> Cell:
    value = one.value
    if value is None:
        return Cell(line, "")
    if one.data_type == "s":
        # An id that was damaged before it was pasted here as text is still damaged.
        return cells.clean(line, value, exact=value.strip().isascii() and value.strip().isdecimal())
    if one.data_type != "n":
        problem = _("Line %(line)d: %(value)s is a date, a formula or an error. Enter the id as text.")
        return Cell(line, str(value), problem=problem)
    if abs(value) >= 10**cells.SPREADSHEET_DIGITS or value != int(value):
        return Cell(line, str(value), problem=cells.lost_digits_message())
    padded = _PADDED.fullmatch(one.number_format)
    if not padded and "00" in one.number_format.partition(".")[0]:
        problem = _("Line %(line)d: %(value)s is shown in a number format of its own. Enter the id as text.")
        return Cell(line, str(value), problem=problem)
    return Cell(line, str(int(value)).zfill(len(padded[1]) if padded else 0), exact=True)
