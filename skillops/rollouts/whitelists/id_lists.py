"""Parses user ids from a JSON list, pasted text or an uploaded file, and applies them to a saved list."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from django.core.files import File
from django.utils.translation import gettext as _

from skillops.core import json_limits, tables
from skillops.core.errors import InvalidRequest
from skillops.core.ids import MAX_LENGTH, trimmed
from skillops.rollouts.whitelists import cells, columns, labels, pasted_text
from skillops.rollouts.whitelists.cells import MAX_IDS, MAX_VALUES, Cell

MAX_MIB = 16
MODES = ("replace", "add", "remove")  # what the given ids do to the saved list


@dataclass(frozen=True)
class IdList:
    ids: list[str]  # in the order given, each once
    notes: list[str]  # what was skipped or assumed


def parse(source: Any, *, column: str = "", field: str = "whitelist") -> IdList:
    """Read the ids. `column` is a header, a number, `*` for all, or "" to detect it. Errors name `field`."""
    notes: list[str] = []
    try:
        if isinstance(source, list):
            all_ids = _from_list(source)
        elif isinstance(source, str):
            all_ids = _from_text(source, column.strip(), notes)
        elif isinstance(source, File):
            all_ids = _from_file(source, column.strip(), notes)
        else:
            raise InvalidRequest(_("Give the user ids as a list, as text or as a file."))
        ids = list(dict.fromkeys(all_ids))
        if len(ids) > MAX_IDS:
            raise cells.too_many()
    except InvalidRequest as error:
        error.field = error.field or field
        raise
    if len(ids) < len(all_ids):
        notes.append(_("Duplicates, dropped: %(count)d") % {"count": len(all_ids) - len(ids)})
    return IdList(ids, notes)


def _from_list(items: list[Any]) -> list[str]:
    if len(items) > MAX_VALUES:
        raise cells.too_many()
    ids = []
    for position, item in enumerate(items, 1):
        user_id = trimmed(str(item)) if type(item) in (str, int) else ""
        if not 0 < len(user_id) <= MAX_LENGTH or "\0" in user_id:
            text = _("Item %(position)d must be an integer or 1 to %(most)d characters, not %(value)s.")
            raise InvalidRequest(text % {"position": position, "most": MAX_LENGTH, "value": repr(item)[:40]})
        ids.append(user_id)
    return ids


def _from_file(upload: File, column: str, notes: list[str]) -> list[str]:
    content = tables.read_file(upload, MAX_MIB)
    if isinstance(content, str):
        is_csv = (upload.name or "").lower().endswith((".csv", ".tsv"))
        ids = _from_text(content, column, notes, is_csv=is_csv)
    else:
        ids = _from_workbook(content, column, notes)
    if not ids:
        raise InvalidRequest(_("The file holds no user ids. To remove everyone, save an empty list instead."))
    return ids


def _from_workbook(workbook: tables.Sheets, column: str, notes: list[str]) -> list[str]:
    sheets = {}
    for title, sheet in workbook.items():
        sheet_rows = ([_from_sheet_cell(line, cell) for cell in row] for line, row in sheet)
        if rows := list(filter(columns.count_filled, sheet_rows)):
            sheets[title] = rows
    if not sheets:
        return []
    headed_sheets = [title for title, rows in sheets.items() if columns.find_header(rows, column) is not None]
    rows = sheets[tables.choose_sheet(sheets, headed_sheets, notes)]
    if column != columns.ALL_COLUMNS:
        if column or headed_sheets:
            return _checked_ids(columns.take_column(rows, column, notes), notes, column)
        rows = columns.without_totals(rows, notes)
        if len(rows) > 1 and len({index for row in rows for index, cell in enumerate(row) if cell.text}) > 1:
            raise columns.ambiguous_column(rows, "")
    return _checked_ids([cell for row in rows for cell in row], notes, column)


def _from_sheet_cell(line: int, cell: tables.Cell) -> Cell:
    if cell.is_merged:
        return Cell(line, "")
    if cell.formula and labels.is_total(cell.formula):  # the sum of a column must not pass for an id
        cell = tables.Cell(cell.formula, "other")
    if cell.kind == "integer":
        return Cell(line, cell.text, is_literal=True)
    if cell.kind == "text":
        # Only plain digits are taken literally, unchecked: 1.2E+17 is a rounded id even when stored as text.
        return cells.clean(line, cell.text, is_literal=bool(re.fullmatch(r"\s*[0-9]+\s*", cell.text)))
    if cell.kind == "inexact":  # a fraction, or a number so long that it was rounded
        problem = cells.lost_digits_message()
    elif cell.kind == "formatted":
        problem = _("Line %(line)d: %(value)s is shown in a number format of its own. Enter the id as text.")
    else:
        problem = _("Line %(line)d: %(value)s is a date, a formula or an error. Enter the id as text.")
    return Cell(line, cell.text, problem=problem)


def _from_text(text: str, column: str, notes: list[str], *, is_csv: bool = False) -> list[str]:
    tables.check_size(len(text), MAX_MIB)
    if not _is_json(trimmed(text)):  # JSON strings must keep what `normalise` removes
        text = pasted_text.normalise(text, notes)
    if _is_json(stripped := trimmed(text)):
        return _from_json(stripped, notes)
    if inner := re.fullmatch(r"\((?=[^()]*[,'])([^()]*)\);?", stripped):  # the list of an SQL `IN (...)`
        return _checked_ids(pasted_text.split_values(inner[1], notes), notes)
    return _checked_ids(pasted_text.find_ids(text, column, notes, is_csv=is_csv), notes, column)


def _is_json(text: str) -> bool:
    return text.startswith(("[", "{")) and not re.match(r"\{[\w-]+\}", text)  # a GUID in braces is an id


def _from_json(text: str, notes: list[str]) -> list[str]:
    if json_limits.has_too_many_values(text, MAX_VALUES):
        raise cells.too_many()
    try:
        return _from_list(msgspec.json.decode(text, type=list))
    except (msgspec.DecodeError, RecursionError) as error:
        if inner := re.fullmatch(r"\[([^\[\]{}]*)\]", text):  # a Python list, or JSON with 007 unquoted
            return _checked_ids(pasted_text.split_values(inner[1], notes), notes)
        message = _("This starts like JSON, but is not a list of ids: %(error)s")
        raise InvalidRequest(message % {"error": error}) from None


def _checked_ids(values: Iterable[Cell], notes: list[str], column: str = "") -> list[str]:
    """Check each cell as an id, and the list as a whole for rounding and for an unrecognised header."""
    id_cells, distinct_ids = [], set()
    for cell in values:
        if cell.text:
            id_cells.append(cell)
            distinct_ids.add(cells.user_id(cell))
            if len(distinct_ids) > MAX_IDS or len(id_cells) > MAX_VALUES:
                raise cells.too_many()
    if rounded_cell := cells.check_rounding(id_cells):
        note = _("Line %(line)d: %(value)s ends in zeros. Check that no spreadsheet has rounded it.")
        notes.append(note % {"line": rounded_cell.line, "value": rounded_cell.text})
    # Below a header, or with every value asked for, the first value is an id like any other.
    if id_cells and column != columns.ALL_COLUMNS and not id_cells[0].below_header:
        id_cells = _without_header(id_cells, notes)
    return [cell.text for cell in id_cells]


def _without_header(id_cells: list[Cell], notes: list[str]) -> list[Cell]:
    """Drop the first value if it is a known header. Refuse or note a value that only looks like a header."""
    top, later = id_cells[0], id_cells[1 : pasted_text.SAMPLE_ROWS]
    if not later or (top.is_literal and not later[0].is_literal):
        return id_cells
    if labels.is_header(top.text):
        labels.SkipNotes(notes).add(top)
        return id_cells[1:]
    if len(later) > 1 and not labels.LIKE_AN_ID.search(top.text):
        shapes = {_id_pattern(cell.text) for cell in later}
        share_pattern = len(shapes) == 1 and "" not in shapes
        # People write `admin` in lower case, and a header with a capital or in Chinese.
        if share_pattern and not top.text.islower() and top.line < later[0].line:
            text = _(
                "Line %(line)d: %(value)s is unlike the ids below it, so it may be a header. "
                "Remove it, or set the column to * if it is an id."
            )
            cells.refuse(top, text)
        if all(labels.LIKE_AN_ID.search(cell.text) for cell in later):
            text = _("%(value)s is taken as an id. If it is a header, give it as the column.")
            notes.append(text % {"value": top.text})
    return id_cells


def _id_pattern(text: str) -> str:
    """The id's shape: "@" for an address, else its prefix before the first digit and a 0. "" for a word."""
    if "@" in text:
        return "@"
    if re.fullmatch(r"[0-9a-fA-F-]{16,}", text):
        return "0"
    digit = re.search(r"\d", text)
    return text[: digit.start()] + "0" if digit else ""


def apply_edit(saved_ids: Collection[str], given_ids: Collection[str], mode: str) -> list[str]:
    """Return the list that results from one of MODES, with the given ids first."""
    if mode == "replace":
        return list(given_ids)
    given_set = set(given_ids)
    if mode == "remove":
        # Trim the saved ids, as given ids are, or an id saved with a space around it could never be removed.
        return [user_id for user_id in sorted(saved_ids) if trimmed(user_id) not in given_set]
    ids = [*given_ids, *sorted(set(saved_ids) - given_set)]
    if len(ids) > cells.MAX_IDS:
        raise cells.too_many()
    return ids
