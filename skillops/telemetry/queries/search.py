"""Text search: turns what a person typed into a SQL condition, and into a pattern that highlights the match.

Payloads are stored as they were sent, so one text has many spellings: JSON escapes its quotes and line
breaks, once more for each string that it is nested in, and many encoders write Chinese as \\uXXXX. One
regular expression covers them all. ClickHouse and Python both run it with RE2, in linear time.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import re2

from skillops.core import ids
from skillops.masking.masker import Masker

MAX_LENGTH = 1000

# The printable ASCII that JSON may escape. The encoders of Go, Java and .NET also escape HTML's characters.
_ESCAPABLE = "\"\\/<>&'=+`"
_SPACE = r"(?:[\s\x{a0}\x{3000}]|\\+(?:[nrt]|u00a0|u3000))"
_JSON_PUNCTUATION = '{}[]:,"'
_AROUND_AN_ID = "\"'`“”‘’()（）[]【】「」<>《》,，.。、;；:：!！?？#＃№"
_ID = re.compile(r"(?=.*\d)[\w./@+-]{3,}")


class Bindings(dict[str, Any]):
    """Collects the values to bind while a query is built from parts."""

    def add(self, value: Any) -> str:
        """Store `value` and return its placeholder."""
        name = f"v{len(self)}"
        self[name] = value
        return f"%({name})s"


def without_decoration(typed_text: str) -> str:
    """Strip what is often copied along with a text.

    Examples are the `#` of `#SO-1`, the quotes or full stop around an id, and a truncated text's ellipsis.
    """
    text = ids.trimmed(typed_text).strip("…").strip()
    if _ID.fullmatch(bare_id := text.strip(_AROUND_AN_ID + " ")):
        return bare_id
    if text.startswith(("#", "＃")) and text[1:2].isalnum():
        return text[1:]
    return text or typed_text.strip()


class Search:
    """Matches a literal text, ignoring case and spacing. It also matches the text's masked form."""

    def __init__(self, typed_text: str, masker: Masker) -> None:
        self.text = without_decoration(typed_text)
        # A Chinese input method may type an order number in full-width letters.
        forms = list(dict.fromkeys([self.text, unicodedata.normalize("NFKC", self.text)[:MAX_LENGTH]]))
        # The text as typed is masked too, since a secret may itself end in what looks like decoration.
        masked_terms = [masker.search_terms(form) for form in dict.fromkeys([typed_text.strip(), *forms])]
        texts = [*forms, *(text for terms in masked_terms for text in terms.texts)]
        self._texts = [text for text in dict.fromkeys(texts) if text.strip()]
        self._digests = sorted({digest for terms in masked_terms for digest in terms.digests})

    def condition(self, columns: Sequence[str], bindings: Bindings) -> str:
        """SQL that is true of a row if one of these columns holds the text."""
        conditions = [_text_condition(text, bindings) for text in self._texts]
        if self._digests:
            conditions.append(f"multiSearchAny({{column}}, {bindings.add(self._digests)})")
        on_columns = [condition.format(column=column) for column in columns for condition in conditions]
        return " OR ".join(f"({condition})" for condition in on_columns) or "0"

    def locate(self, text: str) -> tuple[int, int] | None:
        """Where the first match in `text` starts and ends."""
        match = self._expression.search(text)
        return match.span() if match else None

    @cached_property
    def _expression(self) -> Any:
        masks = (rf"(?:\[[a-z]+)?{re2.escape(digest)}" for digest in self._digests)
        options = re2.Options()
        options.log_errors = False
        return re2.compile("|".join([*map(_pattern, self._texts), *masks]), options)


def _text_condition(text: str, bindings: Bindings) -> str:
    """Return SQL that finds `text` in the placeholder `{column}`.

    It first looks for the longest word, which is much faster than the pattern and rules out nearly every row.
    """
    word = max(text.split(), key=len)
    # Folding only ASCII is several times as fast, and enough for Chinese, which has no case.
    has_unicode_case = any(not char.isascii() and char.lower() != char.upper() for char in word)
    position = "positionCaseInsensitiveUTF8" if has_unicode_case else "positionCaseInsensitive"
    condition = f"{position}({{column}}, {bindings.add(word)}) > 0"
    if escapable := set(filter(_may_be_escaped, word)):
        escapes = ["\\u", *(f"\\{char}" for char in '"\\/' if char in escapable)]
        condition += f" OR multiSearchAny({{column}}, {bindings.add(escapes)})"
    elif word == text:
        return condition
    return f"({condition}) AND match({{column}}, {bindings.add(_pattern(text))})"


def _may_be_escaped(char: str) -> bool:
    return not " " <= char <= "~" or char in _ESCAPABLE


def _pattern(text: str) -> str:
    pattern, previous_word = "", ""
    for word in text.split():
        if previous_word:
            # Pages put spaces between the members of JSON that is stored without them.
            space_optional = previous_word[-1] in _JSON_PUNCTUATION or word[0] in _JSON_PUNCTUATION
            pattern += _SPACE + ("*" if space_optional else "+")
        pattern += "".join(map(_character_pattern, word))
        previous_word = word
    return f"(?i:{pattern})"


def _character_pattern(char: str) -> str:
    """A pattern for one character, as itself or escaped at any depth."""
    literal = char if char.isascii() and char.isalnum() else f"\\x{{{ord(char):x}}}"
    if not _may_be_escaped(char):
        return literal
    options = [rf"\\*{literal}" if char in '"\\/' else literal]
    for form in dict.fromkeys([char, char.lower(), char.upper()]):
        units = form.encode("utf-16-be").hex(" ", 2).split()
        options.append("".join(rf"\\+u{unit}" for unit in units))
    return f"(?:{'|'.join(options)})"
