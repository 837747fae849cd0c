"""A project's own keys, patterns and exemptions. Its patterns run in RE2, which never backtracks."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import re2
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.masking import keys, masks, prefilter
from skillops.masking.masks import CUSTOM, Detection

MAX_PROGRAM = 1000  # RE2's time for each byte grows with this
# RE2 may read to the end of a text for each match, so it is shown this many bytes at a time.
WINDOW = 2048
_ANCHOR = re.compile(r"(?<![\[\\])\^|(?<!\\)\$|\\[Az]")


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
    if expression.programsize > MAX_PROGRAM:
        raise InvalidRequest(_("“%s” is too complex. Lower its repeat counts.") % pattern, field="patterns")
    if expression.search(b""):
        raise InvalidRequest(_("“%s” matches empty text, and so everywhere.") % pattern, field="patterns")
    return expression


def matches(expression: Any, text: str) -> Iterator[Detection]:
    """Each match, or its first group if the pattern has one."""
    data = text.encode()
    at = counted_bytes = counted = 0
    while at < len(data):
        match = expression.search(data, at, at + WINDOW)
        last = at + WINDOW >= len(data)
        if not match and last:
            return
        # One that starts in the second half may have been cut short, and is found again.
        if not match or (not last and match.start() > at + WINDOW // 2):
            at += WINDOW // 2
            continue
        start, end = match.span(1 if expression.groups and match.start(1) >= 0 else 0)
        at = max(match.end(), match.start() + 1)
        # `\C` matches one byte of a character.
        while start > counted_bytes and start < len(data) and data[start] & 0xC0 == 0x80:
            start -= 1
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end += 1
        if counted_bytes <= start < end:
            counted += len(data[counted_bytes:start].decode())
            value = data[start:end].decode()
            yield Detection(counted, counted + len(value), CUSTOM, value)
            counted_bytes, counted = end, counted + len(value)


def compile_hints(names: Sequence[str], patterns: Sequence[str]) -> list[Any]:
    """Expressions of which one matches stored text wherever these keys and patterns may apply."""
    sources = [re2.escape(keys.normalise(name).rpartition("_")[2]) for name in names]
    sources = [f"(?i:{'|'.join(sources)})"] if sources else []
    if patterns:
        # An escape may hide a match, and an anchor means the edge of a value, which is not seen here.
        sources.append("" if any(map(_ANCHOR.search, patterns)) else r"\\")
    return [re2.compile(source.encode(), prefilter.re2_options()) for source in sources] + list(
        map(compile_pattern, patterns)
    )


def compile_keys(names: Sequence[str]) -> re.Pattern[str] | None:
    """Matches the `keys.words` of any key that ends with one of the names."""
    spelled = "|".join(re.escape(keys.normalise(name)).replace("_", "_?") for name in names)
    return re.compile(rf"(?:^|(?<=_)|(?=[^\0-~]))(?:{spelled})$") if names else None


def compile_wildcards(values: Sequence[str]) -> Any:
    """Matches the normal form of any of the values. `*` stands for any text."""
    forms = {masks.normalise(CUSTOM, value) for value in values}
    forms |= {masks.normalise(kind, value) for value in values if "*" not in value for kind in masks.NUMBERS}
    source = "|".join(".*".join(map(re2.escape, form.split("*"))) for form in sorted(forms) if form)
    return re2.compile(source, prefilter.re2_options()) if source else None
