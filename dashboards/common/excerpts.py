"""The stretch of a text around what a search found, for a row of a list."""

from dataclasses import dataclass

from django.utils.translation import gettext_lazy as _

from skillops.core.escaped_json import readable
from skillops.telemetry.queries.search import Search

BEFORE_MATCH, AFTER_MATCH = 16, 160
# By column.
LABELS = {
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
    text: str
    after: str

    @property
    def field(self) -> object:
        """The column in words. Empty for the context, which lists show in a place of its own."""
        return "" if self.column == "context" else LABELS[self.column]


def find(search: Search, column: str, stored: str) -> Excerpt | None:
    for text in dict.fromkeys((readable(stored), stored)):
        if found := search.locate(text):
            start, end = found
            before = "…" + text[start - BEFORE_MATCH : start] if start > BEFORE_MATCH else text[:start]
            return Excerpt(column, before, text[start:end], text[end : end + AFTER_MATCH])
    return None
