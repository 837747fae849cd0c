"""Cases as CSV and JSON Lines, written so that they read back the same. See docs/concepts/evals.md."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

import msgspec
from django.utils.translation import gettext as _

from skillops.api import parsing
from skillops.core import tables
from skillops.core.errors import InvalidRequest, TooLarge
from skillops.quality.evals import case_import
from skillops.quality.evals.case_fields import FIELDS, one_line
from skillops.quality.evals.case_import import Row, at_line
from skillops.quality.evals.cases import MAX_CASES
from skillops.quality.evals.models import Case

MAX_MIB = 32
MAX_LINES = 500_000  # blank ones too
MAX_LINE = 2**20
MAX_COLUMNS = 500
HEADER_WITHIN = 20  # rows
REQUIRED = ("request", "expected_skill")
_SPELLINGS = {
    "request": "query question utterance input prompt 请求 用户请求 问题 用户问题 用户输入 输入",
    "expected_skill": "expected skill expectedtool 期望 技能 期望技能 预期技能 正确技能 期望skill 预期skill",
    "expected_params": "params parameters expectedparameters 参数 期望参数 预期参数",
    "negative_for": "notfor mustkeepaway 反例 负例 不应调用",
    "history": "precedingturns 上文 历史 历史对话 对话历史",
    "candidates": "候选 候选技能",
    "note": "notes comment 备注",
    "trace_id": "",
    "user_id": "用户id",
    "revision": "",
}
_HEADERS = {
    word: name for name, words in _SPELLINGS.items() for word in [name.replace("_", ""), *words.split()]
}
# How people write "no skill" in a cell. A skill of such a name is written after an apostrophe.
_NONE = {"none", "null", "n/a", "no skill", "(no skill)", "-", "–", "—"}
_NONE |= {"无", "无技能", "不调用", "不调用技能", "（不调用技能）"}
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_SKILLS = ("expected_skill", "negative_for")


def as_csv(cases: Iterable[Case]) -> bytes:
    written = io.StringIO()
    writer = csv.writer(written, quoting=csv.QUOTE_ALL)
    for case in cases:
        writer.writerow([*(_cell(name, getattr(case, name)) for name in FIELDS), case_import.revision(case)])
    return f"{','.join(FIELDS)},revision\r\n{written.getvalue()}".encode("utf-8-sig")


def as_json_lines(cases: Iterable[Case]) -> bytes:
    def line(case: Case) -> bytes:
        fields = {name: getattr(case, name) for name in FIELDS} | {"revision": case_import.revision(case)}
        fields |= {name: fields[name] or None for name in _SKILLS}
        return msgspec.json.encode(fields | {"expected_params": msgspec.Raw(case.expected_params or "null")})

    return b"".join(line(case) + b"\n" for case in cases)


def read(file: IO[bytes], notes: list[str]) -> Iterator[Row]:
    """Each row has only the fields that the file has. What was left unread is added to `notes`."""
    data = file.read(MAX_MIB * 2**20 + 1)
    if len(data) > MAX_MIB * 2**20:
        raise TooLarge(_("The file is larger than %d MiB. Split it.") % MAX_MIB, field="file")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest(_("The file is not UTF-8 text. Save it as “CSV UTF-8”."), field="file") from None
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise TooLarge(_("The file has more than %s lines. Split it.") % f"{MAX_LINES:,}", field="file")
    unread: dict[str, None] = {}
    yield from (_lines if re.match(r"\s*(\{|\[\s*[{\]])", text) else _table)(text, unread)
    if unread:
        notes.append(_("Columns that were not read: %s.") % ", ".join(list(unread)[:10]))


def _cell(name: str, value: str | list[Any]) -> object:
    if isinstance(value, list):
        return one_line(value) if value else ""
    return f"'{value}" if name in _SKILLS and value.lower() in _NONE else tables.escape_cell(value)


def _value(name: str, cell: str) -> Any:
    text = cell.strip()
    if name in _SKILLS and text.lower() in _NONE:
        return ""
    if name == "candidates" and not text.startswith("["):
        return [skill for skill in re.split(r"[,;|，；、\n]", text) if skill.strip()]
    if name in ("history", "candidates"):
        return _json(text or "[]", name)
    return text[1:] if text.startswith("'") and _cell(name, text[1:]) == text else text


def _json(text: str, field: str, kind: Any = Any) -> Any:
    try:
        return parsing.decode(text, kind=kind)
    except msgspec.DecodeError as error:
        raise InvalidRequest(_("This is not the JSON that was expected: %s") % error, field=field) from None


def _named(header: str) -> str:
    return _HEADERS.get(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header[:100])).lower(), "")


def _too_wide() -> TooLarge:
    return TooLarge(_("The file has more than %d columns.") % MAX_COLUMNS)


def _columns(headers: list[str], unread: dict[str, None]) -> list[str]:
    """The field that each header stands for. A field's own name wins over another spelling of it."""
    if max(len(headers), len(unread)) > MAX_COLUMNS:
        raise _too_wide()
    found = [name if (name := _named(one)) == one or name not in headers else "" for one in headers]
    for name in FIELDS:
        if found.count(name) > 1:
            raise InvalidRequest(_("More than one column could be this field. Keep one."), field=name)
    for name in REQUIRED:
        if name not in found:
            raise InvalidRequest(_("This field is missing."), field=name)
    unread |= {one.strip()[:40]: None for one, name in zip(headers, found, strict=True) if one and not name}
    return found


def _lines(text: str, unread: dict[str, None]) -> Iterator[Row]:
    if text.lstrip().startswith("["):
        raise InvalidRequest(
            _("This is a JSON list. Write one object a line, without the brackets."), field="file"
        )
    for number, line in enumerate(_split(text), 1):
        if line.strip():
            with at_line(number):
                raws = _json(line, "", dict[str, msgspec.Raw])
                named = zip(_columns(list(raws), unread), raws.values(), strict=True)
                fields = {name: _member(name, raw) for name, raw in named if name}
            yield Row(number, fields)


def _split(text: str) -> Iterator[str]:
    """With their line ends. StringIO would copy the text at four bytes a character."""
    for number, found in enumerate(_LINE.finditer(text), 1):
        if found.end() - found.start() > MAX_LINE:
            words = {"line": number, "most": f"{MAX_LINE:,}"}
            raise TooLarge(_("Line %(line)d is longer than %(most)s characters.") % words, field="file")
        yield found[0]


def _member(name: str, raw: msgspec.Raw) -> Any:
    value = _json(bytes(raw).decode(), name)
    keeps_digits = name == "expected_params" and not isinstance(value, str | None)
    return bytes(raw).decode() if keeps_digits or (name.endswith("_id") and type(value) is int) else value


def _table(text: str, unread: dict[str, None]) -> Iterator[Row]:
    delimiter, start = _header(text)
    if text.count(delimiter) > MAX_COLUMNS * MAX_CASES:  # the reader splits a whole row before it is counted
        raise _too_wide()
    reader = csv.reader(_split(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    columns: list[str] = []
    headers: list[str] = []
    while True:
        number = reader.line_num + 1
        with at_line(number):
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise InvalidRequest(_("Check the quotation marks of this row: %s") % error) from None
            if cells is None:
                return
            if number < start or cells == headers or not "".join(cells).strip():
                continue
            if not columns:
                headers, columns = cells, _columns(cells, unread)
                continue
            fields = _row(columns, headers, cells)
        yield Row(number, fields)


def _row(columns: list[str], headers: list[str], cells: list[str]) -> dict[str, Any]:
    width = max(place for place, header in enumerate(headers, 1) if header.strip())
    if "".join(cells[width:]).strip() or len(cells) <= max(map(columns.index, REQUIRED)):
        raise InvalidRequest(
            _("The row has %(cells)d cells and the header %(columns)d. Quote text that holds the separator.")
            % {"cells": len(cells), "columns": width}
        )
    cells += [""] * (len(columns) - len(cells))
    return {name: _value(name, cell) for name, cell in zip(columns, cells, strict=False) if name}


def _header(text: str) -> tuple[str, int]:
    """The separator, and the line of the header, which may stand below a title."""
    for number, line in enumerate(islice(_split(text), HEADER_WITHIN), 1):
        for delimiter in ",;\t|":
            if set(REQUIRED) <= set(map(_named, line[:10_000].split(delimiter))):
                return delimiter, number
    raise InvalidRequest(
        _("No header with the columns request and expected_skill is in the first %d lines.") % HEADER_WITHIN,
        field="file",
    )
