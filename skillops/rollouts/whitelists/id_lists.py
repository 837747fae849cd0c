"""User ids as people have them: a JSON list, pasted text or an uploaded file. See docs/concepts/whitelists.md."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from django.core.files import File
from django.utils.translation import gettext as _

from skillops.core import json_limits
from skillops.core.errors import InvalidRequest, TooLarge
from skillops.core.ids import MAX_LENGTH, trimmed
from skillops.rollouts.whitelists import cells, columns, labels, pasted_text, workbooks
from skillops.rollouts.whitelists.cells import MAX_IDS, MAX_VALUES, Cell

MAX_MIB = 16


@dataclass(frozen=True)
class IdList:
    ids: list[str]  # in the order given, each once
    notes: list[str]  # what was skipped or assumed


def parse(given: Any, *, column: str = "", field: str = "whitelist") -> IdList:
    notes: list[str] = []
    try:
        if isinstance(given, list):
            found = _from_list(given)
        elif isinstance(given, str):
            found = _from_text(given, column.strip(), notes)
        elif isinstance(given, File):
            found = _from_file(given, column.strip(), notes)
        else:
            raise InvalidRequest(_("Give the user ids as a list, as text or as a file."))
        ids = list(dict.fromkeys(found))
        if len(ids) > MAX_IDS:
            raise cells.too_many()
    except InvalidRequest as error:
        error.field = error.field or field
        raise
    if len(ids) < len(found):
        notes.append(_("Duplicates, dropped: %(count)d") % {"count": len(found) - len(ids)})
    return IdList(ids, notes)


def _from_list(items: list[Any]) -> list[str]:
    if len(items) > MAX_VALUES:
        raise cells.too_many()
    ids = []
    for position, item in enumerate(items, 1):
        text = trimmed(str(item)) if type(item) in (str, int) else ""
        if not 0 < len(text) <= MAX_LENGTH or "\0" in text:
            raise InvalidRequest(
                _("Item %(position)d must be an integer or 1 to %(most)d characters, not %(value)s.")
                % {"position": position, "most": MAX_LENGTH, "value": repr(item)[:40]}
            )
        ids.append(text)
    return ids


def _too_large() -> TooLarge:
    return TooLarge(
        _("The list is larger than %(most)d MiB. Keep only the column of ids.") % {"most": MAX_MIB}
    )


def _from_file(upload: File, column: str, notes: list[str]) -> list[str]:
    data = upload.read(MAX_MIB * 2**20 + 1)
    if len(data) > MAX_MIB * 2**20:
        raise _too_large()
    if data.startswith(b"PK\x03\x04"):
        found = _from_workbook(data, column, notes)
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidRequest(
                _("The file is not UTF-8 text. Save it as “CSV UTF-8” or as .xlsx.")
            ) from None
        found = _from_text(
            text, column, notes, tabular=(upload.name or "").lower().endswith((".csv", ".tsv"))
        )
    if not found:
        raise InvalidRequest(_("The file holds no user ids. To remove everyone, save an empty list instead."))
    return found


def _from_workbook(data: bytes, column: str, notes: list[str]) -> list[str]:
    every = {
        title: list(filter(columns.count_filled, rows)) for title, rows in workbooks.sheets(data).items()
    }
    sheets = {title: rows for title, rows in every.items() if rows}
    if not sheets:
        return []
    titles = [title for title, rows in sheets.items() if columns.find_header(rows, column) is not None]
    if len(sheets) > 1:
        if len(titles) != 1:
            raise InvalidRequest(
                _("Several sheets hold data: %(sheets)s. Keep only the one with the ids.")
                % {"sheets": ", ".join(sheets)}
            )
        notes.append(_("Only the sheet %(sheet)s was read.") % {"sheet": titles[0]})
    rows = sheets[next(iter(titles or sheets))]
    if column != columns.ALL_COLUMNS:
        if column or titles:
            return _checked_ids(columns.take_column(rows, column, notes), notes, column)
        rows = columns.without_totals(rows, notes)
        if len(rows) > 1 and len({place for row in rows for place, one in enumerate(row) if one.text}) > 1:
            raise columns.ambiguous_column(rows, "")
    return _checked_ids([one for row in rows for one in row], notes, column)


def _from_text(text: str, column: str, notes: list[str], *, tabular: bool = False) -> list[str]:
    if len(text) > MAX_MIB * 2**20:
        raise _too_large()
    if not _is_json(trimmed(text)):  # whose strings must keep what `plain` takes out
        text = pasted_text.normalise(text, notes)
    if _is_json(bare := trimmed(text)):
        return _from_json(bare, notes)
    if inner := re.fullmatch(r"\((?=[^()]*[,'])([^()]*)\);?", bare):  # as after SQL's IN
        return _checked_ids(pasted_text.split_values(inner[1], notes), notes)
    return _checked_ids(pasted_text.find_ids(text, column, notes, tabular=tabular), notes, column)


def _is_json(text: str) -> bool:
    return text.startswith(("[", "{")) and not re.match(r"\{[\w-]+\}", text)


def _from_json(text: str, notes: list[str]) -> list[str]:
    if json_limits.has_too_many_values(text, MAX_VALUES):
        raise cells.too_many()
    try:
        return _from_list(msgspec.json.decode(text, type=list))
    except (msgspec.DecodeError, RecursionError) as error:
        if inner := re.fullmatch(r"\[([^\[\]{}]*)\]", text):  # as Python prints it, or with 007 unquoted
            return _checked_ids(pasted_text.split_values(inner[1], notes), notes)
        raise InvalidRequest(
            _("This starts like JSON, but is not a list of ids: %(error)s") % {"error": error}
        ) from None


def _checked_ids(values: Iterable[Cell], notes: list[str], column: str = "") -> list[str]:
    taken, distinct = [], set()
    for one in values:
        if one.text:
            taken.append(one)
            distinct.add(cells.user_id(one))
            if len(distinct) > MAX_IDS or len(taken) > MAX_VALUES:
                raise cells.too_many()
    if suspect := cells.check_rounding(taken):
        notes.append(
            _("Line %(line)d: %(value)s ends in zeros. Check that no spreadsheet has rounded it.")
            % {"line": suspect.line, "value": suspect.text}
        )
    # Below a header, or with every value asked for, the first value is an id like any other.
    if taken and column != columns.ALL_COLUMNS and not taken[0].headed:
        taken = _without_header(taken, notes)
    return [one.text for one in taken]


def _without_header(taken: list[Cell], notes: list[str]) -> list[Cell]:
    """Deals with a first value that may be a header although no rule for tables has found it."""
    first, others = taken[0], taken[1 : pasted_text.SAMPLE_ROWS]
    if not others or (first.exact and not others[0].exact):
        return taken
    if labels.is_header(first.text):
        labels.SkipNotes(notes).add(first)
        return taken[1:]
    if len(others) > 1 and not labels.LIKE_AN_ID.search(first.text):
        shapes = {_id_pattern(one.text) for one in others}
        # People write `admin` in lower case, and a header with a capital or in Chinese.
        if len(shapes) == 1 and "" not in shapes and not first.text.islower() and first.line < others[0].line:
            text = _(
                "Line %(line)d: %(value)s is unlike the ids below it, so it may be a header. "
                "Remove it, or set the column to * if it is an id."
            )
            cells.refuse(first, text)
        if all(labels.LIKE_AN_ID.search(one.text) for one in others):
            text = _("%(value)s is taken as an id. If it is a header, give it as the column.")
            notes.append(text % {"value": first.text})
    return taken


def _id_pattern(text: str) -> str:
    """What ids of one kind share: an @, or the letters before their first digit. Empty for a word."""
    if "@" in text:
        return "@"
    if re.fullmatch(r"[0-9a-fA-F-]{16,}", text):
        return "0"
    digit = re.search(r"\d", text)
    return text[: digit.start()] + "0" if digit else ""


MODES = ("replace", "add", "remove")


def apply_edit(saved: Collection[str], given: Collection[str], mode: str) -> list[str]:
    """The whole list that results, with the given ids first."""
    if mode == "replace":
        return list(given)
    named = set(given)
    if mode == "remove":
        # Given ids are trimmed, so this is the only way to name one that was saved with a space around it.
        return [one for one in sorted(saved) if trimmed(one) not in named]
    ids = [*given, *sorted(set(saved) - named)]
    if len(ids) > cells.MAX_IDS:
        raise cells.too_many()
    return ids
