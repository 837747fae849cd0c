"""Finds the user ids in pasted or uploaded text: a plain list or a table, with or without Markdown."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from django.utils.translation import gettext as _

from skillops.core import tables
from skillops.rollouts.whitelists import cells, columns, labels
from skillops.rollouts.whitelists.cells import MAX_VALUES, Cell, Row

DELIMITERS = "\t,;，；、|\u3000 "
SAMPLE_ROWS = 200  # the delimiter and header are detected from this many rows, in SAMPLE_LENGTH characters
SAMPLE_LENGTH = 50_000

# A code block with its fences on lines of their own, perhaps in a quotation or saved by a spreadsheet.
_FENCE_LINE = re.compile(
    r"""[-> \t"]*+(?:`{3,}+|~{3,}+|｀{3,}+|·{3,}+|'{3}|\{code\})([^`]{0,200}?)[",; \t]{0,200}+"""
)
_ONLY_IDS = re.compile(r"(?>[\s,;，、]*+(?=[^\s,;，、]*?[\d@])[\w@.+|-]++)++[\s,;，、]*+", re.A)
# After any other fence, only a known language is dropped: any other word there may be the first id.
_LANGUAGE = r"text|txt|plain|plaintext|csv|tsv|json|ya?ml|md|markdown|sql|sh|bash|shell|console|python|js"
_FENCE = re.compile(
    rf"(?im)^[ \t]*+(?:`{{3,}}+|~{{3,}}+)(?:[ \t]*+(?:{_LANGUAGE})[ \t]*+$)?|(?<!`)`{{3,}}+[ \t]*+$"
)
_BULLET = re.compile(r"(?m)^ *+(?:[-*+•·>]|\d{1,6}[.)）]) ++(?:\[[ xX]\] ++)?(?=[^\s|])")
_UNDERLINE = re.compile(r"(?m)^ *+(?:-{3,}+|={3,}+) *+$")
_TABLE_BORDER = re.compile(r"[-+|: =]++")
_BAR = re.compile(r"(?<!\\)\|")


def normalise(text: str, notes: list[str]) -> str:
    """Unify line ends, and remove invisible characters and markup. Lines keep their numbers, for messages."""
    text = cells.without_invisible(text)
    for line_end in ("\r\n", *"\r\x0b\x0c\x85\u2028\u2029"):
        text = text.replace(line_end, "\n")
    if text.count("\n") > MAX_VALUES:
        raise cells.too_many()
    text = re.sub(r'\A"?sep=.?"?(?=\n)', "", text)  # Excel's hint of the delimiter
    blocks = _code_blocks(text, notes)
    text, fence_count = _FENCE.subn("", blocks or text)
    if blocks or fence_count:
        notes.append(_("The marks of a code block were left out."))
    text, bullet_count = _BULLET.subn("", text)
    if bullet_count:
        notes.append(_("Bullets or list numbers, left out: %(count)d") % {"count": bullet_count})
    return _UNDERLINE.sub("", text)


def _code_blocks(text: str, notes: list[str]) -> str:
    """Blank the fences of the text's code blocks, and the chat around them. Return "" if it has no block."""
    lines = text.split("\n")
    fences = {i: match[1] for i, line in enumerate(lines) if (match := _FENCE_LINE.fullmatch(line))}
    if not fences or len(fences) % 2 or any(list(fences.values())[1::2]):
        return ""
    is_inside, left_out = False, []
    for index, line in enumerate(lines):
        if index in fences:
            is_inside, line = not is_inside, fences[index]
            if re.fullmatch(rf"(?i)\s*(?:{_LANGUAGE})\d?", line):
                line = ""
        elif is_inside:
            continue
        # An id may follow the opening fence, or be added below the block.
        lines[index] = line if _ONLY_IDS.fullmatch(line) else ""
        if line.strip() and not lines[index]:
            left_out.append(line.strip())
    if left_out:
        note = _("Left out, as it is not inside the code block: “%(text)s”")
        notes.append(note % {"text": " … ".join(left_out)[:200]})
    return "\n".join(lines)


def find_ids(text: str, column: str, notes: list[str], *, is_csv: bool) -> Iterable[Cell]:
    """Return the ids in normalised text. With `is_csv`, several columns are never read as one list.

    `column` is a header, a number, `*` for all, or "" to detect it. `notes` collects what is skipped.
    """
    if markdown_table := _table_as_tsv(text):
        text, header_line = markdown_table
        rows = list(_rows(text, "\t", strict=True))
        if header_line and column != columns.ALL_COLUMNS and rows:
            header_index = next((index for index, row in enumerate(rows) if row[0].line == header_line), None)
            return columns.take_column(rows, column, notes, header_index)
    if column == columns.ALL_COLUMNS or not text.strip():
        return split_values(text, notes, take_all=True)
    head = text[:SAMPLE_LENGTH]
    samples = {
        delimiter: list(islice(_rows(head, delimiter), SAMPLE_ROWS))
        for delimiter in DELIMITERS
        if delimiter in head or delimiter == ","
    }
    delimiter = max(samples, key=lambda option: _delimiter_score(samples[option], option, column))
    sample = samples[delimiter]
    if not sample:
        return split_values(text, notes)
    header_index, header = _find_header(sample, delimiter, column), ""
    if header_index is not None and len(sample[header_index]) == 1 and not column.isdecimal():
        # A header with one column introduces a list, whose lines may each hold several ids.
        line, header = sample[header_index][0].line, sample[header_index][0].text
        columns.take_column(sample[: header_index + 1], column, notes)  # only for its checks and notes
        text = "\n" * line + "".join(text.split("\n", line)[line:])
        sample, column, header_index = sample[header_index + 1 :], "", None
    if column or header_index is not None:
        return columns.take_column(list(_rows(text, delimiter, strict=True)), column, notes)
    regular_rows = columns.count_regular_rows(sample)
    looks_like_table = regular_rows > 1 and 2 * regular_rows >= len(sample)
    if looks_like_table or (is_csv and regular_rows and len(sample) > 1 and delimiter != " "):
        raise columns.ambiguous_column(sample, "")
    ids = split_values(text, notes, header=header)
    return (cell._replace(below_header=True) for cell in ids) if header else ids


def _table_as_tsv(text: str) -> tuple[str, int] | None:
    """Convert a table drawn with `|` to tab-separated text. Also return its header's line number, or 0."""
    if "|" not in text:
        return None
    if text.count("|") > tables.MAX_CELLS:
        raise cells.too_many()
    lines = [line.strip() for line in text.split("\n")]
    borders = {i for i, line in enumerate(lines) if _is_border(line)}
    bar_lines = [i for i, line in enumerate(lines) if "|" in line and i not in borders]
    # An id such as `auth0|a1` holds a bar too, so a table needs a border line, or bars at both ends.
    if not bar_lines or not (borders or all(lines[i][0] == lines[i][-1] == "|" for i in bar_lines)):
        return None
    top = bar_lines[0]
    has_header = top + 1 in borders and len(bar_lines) > 1
    rows = ["" if i in borders else _tsv_line(line) for i, line in enumerate(lines)]
    return "\n".join(rows), top + 1 if has_header else 0


def _is_border(line: str) -> bool:
    return "-" in line and ("|" in line or "+" in line) and bool(_TABLE_BORDER.fullmatch(line))


def _tsv_line(line: str) -> str:
    if line.startswith("|"):
        line = line[1:].removesuffix("|")
    return _BAR.sub("\t", line).replace("\\|", "|")


def _find_header(rows: list[Row], delimiter: str, column: str) -> int | None:
    """Like `columns.find_header`, but finds none for a space delimiter: "User ID" is not two columns."""
    return None if delimiter == " " else columns.find_header(rows, column)


def _delimiter_score(rows: list[Row], delimiter: str, column: str) -> tuple[bool, bool, int]:
    """Rank how well a delimiter fits. A bar counts only with a header, since ids may hold bars too."""
    header_index = _find_header(rows, delimiter, column)
    has_wide_header = header_index is not None and len(rows[header_index]) > 1
    regular_rows = columns.count_regular_rows(rows) if has_wide_header or delimiter != "|" else -1
    return header_index is not None, has_wide_header, regular_rows


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[Row]:
    lines = (line.strip(" ") + "\n" for line in text.split("\n"))
    for line, values in tables.split_rows(lines, delimiter, strict=strict):
        row = [cells.clean(line, value) for value in values]
        if columns.count_filled(row):
            yield row


def split_values(text: str, notes: list[str], *, take_all: bool = False, header: str = "") -> Iterator[Cell]:
    """Split a plain list into ids. Headers, titles and totals are skipped, unless `take_all` is set."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    noted_several, values_left = take_all or len(lines) == 1, MAX_VALUES
    skip_notes, previous_was_quoted = labels.SkipNotes(notes), False
    for number, line in lines:
        parts = cells.SEPARATOR.split(line, MAX_VALUES)
        if (values_left := values_left - len(parts)) < 0:
            raise cells.too_many()
        row = [cell for part in parts if part and (cell := cells.clean(number, part)).text]
        # Quotes say that a word such as "Total" is an id, unless every value has them.
        is_data = take_all or not row or (row[0].is_literal and not previous_was_quoted)
        if not is_data and len(lines) > 1 and labels.is_title_or_total(row):
            skip_notes.add(*row)
            continue
        ids = []
        for cell in row:
            is_label = cell.text == header or labels.is_total(cell.text) or _is_later_header(cell.text)
            if is_label and not take_all and (previous_was_quoted or not cell.is_literal):
                skip_notes.add(cell)
            else:
                ids += _split_on_spaces(cell, take_all, bool(header))
            previous_was_quoted = cell.is_literal
        if len(ids) > 1 and not noted_several:
            notes.append(_("Line %(line)d has several values. Each is taken as an id.") % {"line": number})
            noted_several = True
        yield from ids


def _is_later_header(text: str) -> bool:
    """Whether the text is the header of a second list, pasted below. A word like `mail` is an id."""
    return labels.is_header(text) and not re.fullmatch("[a-z]+", text)


def _split_on_spaces(cell: Cell, take_all: bool, below_header: bool) -> list[Cell]:
    """Split `u1 u2` in two. `Ann Lee` or `138 0013 8000` is one id below a header, and refused elsewhere."""
    words = cell.text.split(maxsplit=MAX_VALUES)
    if len(words) > MAX_VALUES:
        raise cells.too_many()
    if cell.is_literal or len(words) == 1:
        return [cell]
    is_phone = all(word.isdecimal() and len(word) <= 4 for word in words) and len(set(map(len, words))) > 1
    are_ids = all(re.search(r"""[\d@]|^["'].*["']$""", word) for word in words)
    if not take_all and (is_phone or not are_ids):
        if below_header:
            return [cell]
        text = _("Line %(line)d: %(value)s has a space. Put quotes around one id, or commas between several.")
        cells.refuse(cell, text)
    return [cells.clean(cell.line, word) for word in words]
