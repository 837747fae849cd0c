"""A project's own keys, patterns and exemptions. Its patterns run in RE2, which never backtracks."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import re2
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.masking import keys, masks, prefilter
from skillops.masking.masks import CUSTOM, Detection

MAX_PROGRAM_SIZE = 1000  # of a compiled pattern; RE2's time for each byte grows with this size
# RE2 may read to the end of a text for each match, so it is given one window at a time.
WINDOW_BYTES = 2048
_ANCHOR = re.compile(r"(?<![\[\\])\^|(?<!\\)\$|\\[Az]")  # finds ^, $, \A or \z in a pattern


def compile_pattern(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        expression = re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        message = _(
            "“%(pattern)s” is not a valid pattern: %(reason)s. "
            "Look-arounds and back-references are not available."
        )
        raise InvalidRequest(message % {"pattern": pattern, "reason": reason}, field="patterns") from error
    if expression.programsize > MAX_PROGRAM_SIZE:
        raise InvalidRequest(_("“%s” is too complex. Lower its repeat counts.") % pattern, field="patterns")
    if expression.search(b""):
        raise InvalidRequest(_("“%s” matches empty text, and so everywhere.") % pattern, field="patterns")
    return expression


def matches(expression: Any, text: str) -> Iterator[Detection]:
    """Each match, or its first group if the pattern has one."""
    data = text.encode()
    position = last_end_byte = last_end_char = 0  # RE2 counts bytes, and a detection characters
    while position < len(data):
        match = expression.search(data, position, position + WINDOW_BYTES)
        is_last_window = position + WINDOW_BYTES >= len(data)
        if not match and is_last_window:
            return
        # A match that starts in the second half may be cut short, so leave it for the next window.
        if not match or (not is_last_window and match.start() > position + WINDOW_BYTES // 2):
            position += WINDOW_BYTES // 2
            continue
        start, end = match.span(1 if expression.groups and match.start(1) >= 0 else 0)
        position = max(match.end(), match.start() + 1)
        # `\C` matches a single byte, so widen the match to whole UTF-8 characters.
        while start > last_end_byte and start < len(data) and data[start] & 0xC0 == 0x80:
            start -= 1
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end += 1
        if last_end_byte <= start < end:
            last_end_char += len(data[last_end_byte:start].decode())
            value = data[start:end].decode()
            yield Detection(last_end_char, last_end_char + len(value), CUSTOM, value)
            last_end_byte, last_end_char = end, last_end_char + len(value)


def compile_hints(key_names: Sequence[str], patterns: Sequence[str]) -> list[Any]:
    """Cheap, loose patterns ("hints"). Text that matches none of them holds no custom key or pattern."""
    sources = [re2.escape(keys.normalise(name).rpartition("_")[2]) for name in key_names]
    sources = [f"(?i:{'|'.join(sources)})"] if sources else []
    if patterns:
        # An escape may hide a match, so any backslash is a hint. `^` and `$` refer to the ends of a JSON
        # value, which a hint cannot see, so for an anchored pattern the hint matches every text.
        sources.append("" if any(map(_ANCHOR.search, patterns)) else r"\\")
    hints = [re2.compile(source.encode(), prefilter.re2_options()) for source in sources]
    return hints + [compile_pattern(pattern) for pattern in patterns]


def compile_keys(key_names: Sequence[str]) -> re.Pattern[str] | None:
    """A pattern for any normalised key that ends with one of `key_names`."""
    alternatives = "|".join(re.escape(keys.normalise(name)).replace("_", "_?") for name in key_names)
    return re.compile(rf"(?:^|(?<=_)|(?=[^\0-~]))(?:{alternatives})$") if key_names else None


def compile_wildcards(values: Sequence[str]) -> Any:
    """A pattern for the normalised form of any of the values, in which `*` stands for any text."""
    forms = {masks.normalise(CUSTOM, value) for value in values}
    forms |= {masks.normalise(kind, value) for value in values if "*" not in value for kind in masks.NUMBERS}
    source = "|".join(".*".join(map(re2.escape, form.split("*"))) for form in sorted(forms) if form)
    return re2.compile(source, prefilter.re2_options()) if source else None
