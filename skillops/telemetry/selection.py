"""Which calls the explorer is asked for, and the same as a condition on `calls`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from skillops.masking import searching
from skillops.masking.masker import Masker
from skillops.telemetry.scope import Scope

BOUNDS = {
    "min_ms": "duration_ms >=",
    "max_ms": "duration_ms <=",
    "min_confidence": "confidence >=",
    "max_confidence": "confidence <=",
}
SEARCHED = ("context", "params", "result")
FLAGS = {"passed_up": "failed_below != ''", "reached_caller": "reached_caller"}


@dataclass(frozen=True)
class Selection:
    scope: Scope
    text: str = ""
    one_of: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; "" is a missing value
    bounds: Mapping[str, float] = field(default_factory=dict)
    flags: Mapping[str, bool] = field(default_factory=dict)
    attributes: Sequence[tuple[str, str]] = ()
    masker: Masker | None = None  # makes the text and the attributes match what they were masked as

    def where(self) -> tuple[str, dict[str, Any]]:
        values: dict[str, Any] = {}

        def bind(value: Any) -> str:
            values[f"v{len(values)}"] = value
            return f"%(v{len(values) - 1})s"

        tests = [
            "project = %(project)s AND NOT deleted",
            f"start_us >= {bind(self.scope.start_us)} AND start_us < {bind(self.scope.end_us)}",
            *(f"{column} = {bind(value)}" for column, value in self.scope.filters.items()),
            *(f"{column} IN {bind(list(options))}" for column, options in self.one_of.items()),
            *(f"{BOUNDS[name]} {bind(limit)}" for name, limit in self.bounds.items()),
            *(f"({FLAGS[name]}) = {bind(wanted)}" for name, wanted in self.flags.items()),
        ]
        for key, value in self.attributes:
            stored = searching.values(self.masker, value) if self.masker else [value]
            members = _members(key, value)
            members += [f"{opening}{_string(key)}:{_string(mask)}" for mask in stored[1:] for opening in "{,"]
            tests.append(" OR ".join(f"position(attributes, {bind(one)}) > 0" for one in members))
        if self.text:
            # Folding only ASCII is several times as fast, and enough for Chinese, which has no case.
            cased = any(not letter.isascii() and letter.lower() != letter.upper() for letter in self.text)
            find = "positionCaseInsensitiveUTF8" if cased else "positionCaseInsensitive"
            others, digests = searching.needles(self.masker, self.text) if self.masker else ([], [])
            texts = [self.text, *others]
            places = [("context", text) for text in texts]
            places += [
                (column, one) for column in ("params", "result") for text in texts for one in spellings(text)
            ]
            found = [f"{find}({column}, {bind(one)}) > 0" for column, one in places]
            if digests:
                found += [f"multiSearchAny({column}, {bind(digests)})" for column in SEARCHED]
            tests.append(" OR ".join(found))
        return " AND ".join(f"({test})" for test in tests), values


def spellings(text: str) -> list[str]:
    """How stored JSON may hold the text: as it is, inside a string, inside JSON that is itself inside a
    string, or without the spaces that pages put between members."""
    escaped = _string(text)[1:-1]
    compact = text.replace('": ', '":').replace(', "', ',"')
    return list(dict.fromkeys([text, escaped, _string(escaped)[1:-1], compact]))


def _members(key: str, value: str) -> list[str]:
    """Stored JSON has one spelling, so a member is found as text. ClickHouse's parser would refuse a whole
    object for one integer past 64 bits."""
    endings = [_string(value)] + ([] if '"' in value else [f"{value},", f"{value}}}"])
    return [f"{opening}{_string(key)}:{ending}" for opening in "{," for ending in endings]


def _string(text: str) -> str:
    return msgspec.json.encode(text).decode()
