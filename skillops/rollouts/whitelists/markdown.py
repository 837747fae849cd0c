"""Strips the markup from lists and tables that were copied from a chat, a wiki or a database shell.

No line is removed, so that messages can still name the line that the user sees.
"""

import re

from django.utils.translation import gettext as _

from skillops.core import tables
from skillops.rollouts.whitelists import cells

# After an opening fence, only a known language is dropped: any other word there may be the first id.
_LANGUAGE = r"text|txt|plain|plaintext|csv|tsv|json|ya?ml|md|markdown|sql|sh|bash|shell|console|python|js"
_FENCE = re.compile(
    rf"(?im)^[ \t]*+(?:`{{3,}}+|~{{3,}}+)(?:[ \t]*+(?:{_LANGUAGE})[ \t]*+$)?|(?<!`)`{{3,}}+[ \t]*+$"
)
_BULLET = re.compile(r"(?m)^ *+(?:[-*+•·>]|\d{1,6}[.)）]) ++(?:\[[ xX]\] ++)?(?=[^\s|])")
_UNDERLINE = re.compile(r"(?m)^ *+(?:-{3,}+|={3,}+) *+$")
_RULE = re.compile(r"[-+|: =]++")
_BAR = re.compile(r"(?<!\\)\|")


def without_markup(text: str, notes: list[str]) -> str:
    text, fences = _FENCE.subn("", text)
    if fences:
        notes.append(_("The marks of a code block were left out."))
    text, bullets = _BULLET.subn("", text)
    if bullets:
        notes.append(_("Bullets or list numbers, left out: %(count)d") % {"count": bullets})
    return _UNDERLINE.sub("", text)


def table_as_tsv(text: str) -> tuple[str, int] | None:
    """Convert a table drawn with `|` to tab-separated text. Also return its header's line number, or 0."""
    if "|" not in text:
        return None
    if text.count("|") > tables.MAX_CELLS:
        raise cells.too_many()
    lines = [line.strip() for line in text.split("\n")]
    rules = {index for index, line in enumerate(lines) if _is_rule(line)}
    with_bars = [index for index, line in enumerate(lines) if "|" in line and index not in rules]
    # An id such as `auth0|a1` holds a bar too, so it takes a rule or an outer border to make a table.
    if not with_bars or not (rules or all(lines[index][0] == lines[index][-1] == "|" for index in with_bars)):
        return None
    first = with_bars[0]
    has_header = first + 1 in rules and len(with_bars) > 1
    rows = ["" if index in rules else _row(line) for index, line in enumerate(lines)]
    return "\n".join(rows), first + 1 if has_header else 0


def _is_rule(line: str) -> bool:
    return "-" in line and ("|" in line or "+" in line) and bool(_RULE.fullmatch(line))


def _row(line: str) -> str:
    if line.startswith("|"):
        line = line[1:].removesuffix("|")
    return _BAR.sub("\t", line).replace("\\|", "|")
