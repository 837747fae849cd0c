"""Writes cases as CSV or JSON Lines, and reads those or .xlsx. An export imports again unchanged."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import IO, Any

import msgspec
from django.utils.translation import gettext as _

from skillops.api import parsing
from skillops.core import tables
from skillops.core.errors import InvalidRequest, TooLarge
from skillops.core.tables import MAX_HEADER_ROW
from skillops.quality.evals.case_fields import FIELDS, json_line
from skillops.quality.evals.case_import import Row, at_line, revision
from skillops.quality.evals.cases import MAX_CASES
from skillops.quality.evals.models import Case

MAX_MIB = 32  # a file's size
MAX_LINES = 500_000  # counting blank lines
MAX_LINE_LENGTH = 2**20
MAX_COLUMNS = 500
REQUIRED = ("request", "expected_skill")
_HEADER_ALIASES = {  # other column headers that mean each field, separated by spaces
    "request": "query question utterance input prompt 请求 用户请求 问题 用户问题 用户输入 输入",
    "expected_skill": "expected skill expectedtool 期望 技能 期望技能 预期技能 正确技能 期望skill 预期skill",
    "expected_params": "params parameters expectedparameters 参数 期望参数 预期参数",
    "negative_for": "notfor mustkeepaway 反例 负例 不应调用",
    "history": "precedingturns 上文 历史 历史对话 对话历史",
    "candidates": "候选 候选技能",
    "note": "notes comment 备注",
    "trace_id": "",
    "user_id": "用户id",
    "revision": "",  # written by an export, so that an import can tell which cells were edited
}
_FIELD_BY_HEADER = {
    word: name for name, words in _HEADER_ALIASES.items() for word in [name.replace("_", ""), *words.split()]
}
# How people write "no skill" in a cell. A skill that really has such a name is exported after an apostrophe.
_NO_SKILL = {"none", "null", "n/a", "no skill", "(no skill)", "-", "–", "—"}
_NO_SKILL |= {"无", "无技能", "不调用", "不调用技能", "（不调用技能）"}
_HEADER_DECORATION = re.compile(r"\((?:required|optional|必填|选填|可选)\)|[\W_]")
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_SKILL_FIELDS = ("expected_skill", "negative_for")


def as_csv(cases: Iterable[Case]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    for case in cases:
        writer.writerow([*(_format_cell(name, getattr(case, name)) for name in FIELDS), revision(case)])
    return f"{','.join(FIELDS)},revision\r\n{buffer.getvalue()}".encode("utf-8-sig")


def as_json_lines(cases: Iterable[Case]) -> bytes:
    def line(case: Case) -> bytes:
        fields = {name: getattr(case, name) for name in FIELDS} | {"revision": revision(case)}
        fields |= {name: fields[name] or None for name in _SKILL_FIELDS}
        return msgspec.json.encode(fields | {"expected_params": msgspec.Raw(case.expected_params or "null")})

    return b"".join(line(case) + b"\n" for case in cases)


def read(file: IO[bytes], notes: list[str]) -> Iterator[Row]:
    """Yield the file's rows, with only the fields that it has. What was skipped is added to `notes`."""
    try:
        content = tables.read_file(file, MAX_MIB)
    except InvalidRequest as error:
        error.field = "file"
        raise
    ignored: dict[str, None] = {}  # an ordered set of the headers that name no field
    if not isinstance(content, str):
        yield from _read_table(_sheet_rows(_find_table(content, notes), notes), ignored, notes)
    elif max(content.count("\n"), content.count("\r")) > MAX_LINES:
        raise TooLarge(_("The file has more than %s lines. Split it.") % f"{MAX_LINES:,}", field="file")
    elif re.match(r"\s*(\{|\[\s*[{\]])", content):
        yield from _read_json_lines(content, ignored)
    else:
        yield from _read_table(_delimited_rows(content), ignored, notes)
    if ignored:
        notes.append(_("Columns that were not read: %s.") % ", ".join(list(ignored)[:10]))


def _format_cell(name: str, value: str | list[Any]) -> object:
    if isinstance(value, list):
        return json_line(value) if value else ""
    return f"'{value}" if name in _SKILL_FIELDS and value.lower() in _NO_SKILL else tables.escape_cell(value)


def _parse_cell(name: str, cell: str) -> Any:
    """Parse a table's cell as the field `name`. This undoes `_format_cell`."""
    text = cell.strip()
    if name in _SKILL_FIELDS and text.lower() in _NO_SKILL:
        return ""
    if name == "candidates" and not text.startswith("["):
        return [skill for skill in re.split(r"[,;|，；、\n]", text) if skill.strip()]
    if name in ("history", "candidates"):
        return _decode_json(text or "[]", name)
    return text[1:] if text.startswith("'") and _format_cell(name, text[1:]) == text else text


def _decode_json(text: str, field: str, kind: Any = Any) -> Any:
    try:
        return parsing.decode(text, kind=kind)
    except msgspec.DecodeError as error:
        raise InvalidRequest(_("This is not the JSON that was expected: %s") % error, field=field) from None


def _field_for(header: str) -> str:
    return _FIELD_BY_HEADER.get(
        _HEADER_DECORATION.sub("", unicodedata.normalize("NFKC", header[:100]).lower()), ""
    )


def _match_columns(headers: list[str], ignored: dict[str, None]) -> list[str]:
    """The field of each column, or "". A header with a field's exact name wins over an alias."""
    if max(len(headers), len(ignored)) > MAX_COLUMNS:
        raise TooLarge(_("The file has more than %d columns.") % MAX_COLUMNS)
    pairs = zip(headers, map(_field_for, headers), strict=True)
    fields = [name if name == header or name not in headers else "" for header, name in pairs]
    for name in FIELDS:
        if fields.count(name) > 1:
            raise InvalidRequest(_("More than one column could be this field. Keep one."), field=name)
    for name in REQUIRED:
        if name not in fields:
            raise InvalidRequest(_("This field is missing."), field=name)
    unknown = (header for header, name in zip(headers, fields, strict=True) if header and not name)
    ignored |= dict.fromkeys(header.strip()[:40] for header in unknown)
    return fields


def _read_json_lines(text: str, ignored: dict[str, None]) -> Iterator[Row]:
    if text.lstrip().startswith("["):
        message = _("This is a JSON list. Write one object a line, without the brackets.")
        raise InvalidRequest(message, field="file")
    for number, line in enumerate(_split_lines(text), 1):
        if line.strip():
            with at_line(number):
                raw_values = _decode_json(line, "", dict[str, msgspec.Raw])
                pairs = zip(_match_columns(list(raw_values), ignored), raw_values.values(), strict=True)
                fields = {name: _json_field(name, raw) for name, raw in pairs if name}
            yield Row(number, fields)


def _split_lines(text: str) -> Iterator[str]:
    """Yield the lines with their line ends. StringIO would copy the text at four bytes a character."""
    for number, match in enumerate(_LINE.finditer(text), 1):
        if match.end() - match.start() > MAX_LINE_LENGTH:
            values = {"line": number, "most": f"{MAX_LINE_LENGTH:,}"}
            raise TooLarge(_("Line %(line)d is longer than %(most)s characters.") % values, field="file")
        yield match[0]


def _json_field(name: str, raw: msgspec.Raw) -> Any:
    """Decode one value of a JSON line. Params and numeric ids stay text, so that no digit is lost."""
    value = _decode_json(bytes(raw).decode(), name)
    keeps_digits = name == "expected_params" and not isinstance(value, str | None)
    return bytes(raw).decode() if keeps_digits or (name.endswith("_id") and type(value) is int) else value


def _read_table(
    rows: Iterator[tuple[int, list[str]]], ignored: dict[str, None], notes: list[str]
) -> Iterator[Row]:
    """Read rows of which the first is the header. Blank rows and repeats of the header are skipped."""
    number, headers = next(rows)
    with at_line(number):
        columns = _match_columns(headers, ignored)
    width = _table_width(headers)
    blank_skills = 0
    for number, cells in rows:
        if cells == headers or _is_blank(cells, columns):
            continue
        with at_line(number):
            if "".join(cells[width:]).strip() or len(cells) <= max(map(columns.index, REQUIRED)):
                text = _(
                    "The row has %(cells)d cells and the header %(columns)d. "
                    "Quote text that holds the separator."
                )
                raise InvalidRequest(text % {"cells": len(cells), "columns": width})
            pairs = zip_longest(columns, cells, fillvalue="")
            fields = {name: _parse_cell(name, cell) for name, cell in pairs if name}
        blank_skills += not cells[columns.index("expected_skill")].strip()
        yield Row(number, fields)
    if blank_skills:  # also what a column of merged cells turns into, when it is saved as CSV
        notes.append(_("Rows with an empty expected skill, read as “no skill”: %d.") % blank_skills)


def _table_width(headers: Iterable[str]) -> int:
    """The number of columns up to the last that has a header."""
    return max(position for position, header in enumerate(headers, 1) if header.strip())


def _is_blank(cells: list[str], columns: list[str]) -> bool:
    """Whether a row is empty outside the columns that are not read, where a form numbers its unused rows."""
    read_cells = [cell for field, cell in zip(columns, cells, strict=False) if field]
    extra_cells = cells[len(columns) :]
    return not "".join(read_cells + extra_cells).strip()


def _delimited_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The rows from the header on. The delimiter is the first that splits a line into a header."""
    for start, line in enumerate(islice(_split_lines(text), MAX_HEADER_ROW), 1):
        for delimiter in ",;\t|":
            if _is_header(line[:10_000].split(delimiter)):
                lines = chain(["\n"] * (start - 1), islice(_split_lines(text), start - 1, None))
                rows = tables.split_rows(lines, delimiter, max_cells=MAX_COLUMNS * MAX_CASES)
                return islice(rows, start - 1, None)
    raise _no_header()


def _find_table(sheets: tables.Sheets, notes: list[str]) -> list[tables.Row]:
    """The rows, from the header on, of the one sheet that has a header."""
    header_rows: dict[str, int] = {}
    for title, rows in sheets.items():
        for index, (_number, cells) in enumerate(rows[:MAX_HEADER_ROW]):
            if _is_header(cell.text for cell in cells[:MAX_COLUMNS]):
                header_rows.setdefault(title, index)
    if not header_rows:
        raise _no_header()
    title = tables.choose_sheet(sheets, list(header_rows), notes)
    return sheets[title][header_rows[title] :]


def _sheet_rows(rows: list[tables.Row], notes: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Turn a sheet's rows, of which the first is the header, into text. Section headings are skipped."""
    header = rows[0][1]
    fields = [_field_for(cell.text) for cell in header]
    first, last = sorted(map(fields.index, REQUIRED))
    width = _table_width(cell.text for cell in header)
    headings = 0
    for number, cells in rows:
        if any(column + cell.width > last for column, cell in enumerate(cells[: first + 1])):
            headings += 1  # one cell that covers both required columns, such as a section's title
            continue
        if len(cells) > last and all(
            cells[at].is_merged and cells[at].text == header[at].text for at in (first, last)
        ):
            continue  # the lower row of a header that is two rows high
        for field, cell in zip(fields, cells, strict=False):
            # A spreadsheet turns 3-4 into a date and rounds a long id, which is harmless only in a note.
            if field not in ("", "note") and cell.kind not in ("text", "integer"):
                text = _("%r is a number, a date, a formula or an error. Enter it as text.")
                with at_line(number):
                    raise InvalidRequest(text % cell.text[:40], field=field)
        # A workbook does not store a row's last empty cells. Anything right of the table is a remark.
        yield number, [cell.text for cell in cells[:width]] + [""] * (width - len(cells))
    if headings:
        notes.append(_("Headings that were skipped: %d.") % headings)


def _is_header(cells: Iterable[str]) -> bool:
    return set(REQUIRED) <= set(map(_field_for, cells))


def _no_header() -> InvalidRequest:
    text = _("No header with the columns request and expected_skill is in the first %d lines.")
    return InvalidRequest(text % MAX_HEADER_ROW, field="file")
