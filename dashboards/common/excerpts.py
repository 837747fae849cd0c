"""The text around a search match, for highlighting in a list's row."""

from dataclasses import dataclass

from django.utils.translation import gettext_lazy as _

from skillops.core.escaped_json import readable
from skillops.telemetry.queries.search import Search

CHARS_BEFORE, CHARS_AFTER = 16, 160
COLUMN_LABELS = {
    "next_text": _("Reply"),
    "error_message": _("Error"),
    "error_code": _("Error"),
    "error_group": _("Error"),
    "params": _("Params"),
    "raw_params": _("Params"),
    "result": _("Result"),
    "attributes": _("Attributes"),
    "resource": _("Attributes"),
    "user_id": _("User"),
    "session_id": _("Session"),
    "span_id": _("Span"),
}


@dataclass
class Excerpt:
    column: str
    before: str
    text: str  # the match itself
    after: str

    @property
    def column_label(self) -> object:
        """Empty for the context, which has its own place in a row and needs no label."""
        return "" if self.column == "context" else COLUMN_LABELS[self.column]


def find(search: Search, column: str, stored_text: str) -> Excerpt | None:
    for text in dict.fromkeys((readable(stored_text), stored_text)):  # with \u escapes decoded, then as is
        if match_range := search.locate(text):
            start, end = match_range
            before = "…" + text[start - CHARS_BEFORE : start] if start > CHARS_BEFORE else text[:start]
            return Excerpt(column, before, text[start:end], text[end : end + CHARS_AFTER])
    return None
