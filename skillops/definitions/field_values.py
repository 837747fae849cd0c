"""Single fields of a definition, as people type them."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from decimal import Decimal
from difflib import SequenceMatcher
from typing import Any

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions.yaml_json import JsonFloat, is_null, to_json_data

MAX_LINE = 200
MAX_ITEMS = 100
MAX_TIMEOUT_MS = 7 * 24 * 3600 * 1000

_RISKS = {"低": "low", "中": "medium", "高": "high"}
_FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1", "是"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0", "否"), False)
_UNITS = dict.fromkeys(("", "ms", "毫秒"), 1) | dict.fromkeys(("s", "sec", "second", "seconds", "秒"), 1000)
_UNITS |= dict.fromkeys(("m", "min", "minute", "minutes", "分钟"), 60_000)


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | date):
        raise InvalidRequest(_("This must be text."))
    return re.sub(r"\r\n?", "\n", value.text if isinstance(value, JsonFloat) else str(value)).strip()


def line(value: Any, most: int = MAX_LINE) -> str:
    found = text(value)
    if len(found) > most or any(unicodedata.category(character) == "Cc" for character in found):
        raise InvalidRequest(_("This must be one line of at most %d characters.") % most)
    return found


def name_list(value: Any) -> list[str]:
    """A list, or text with commas."""
    items = value if isinstance(value, list | tuple) else re.split(r"[,，、\n]", text(value))
    if len(items) > MAX_ITEMS:
        raise InvalidRequest(_("This may list at most %d names.") % MAX_ITEMS)
    return list(dict.fromkeys(filter(None, (line(item) for item in items if not is_null(item)))))


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidRequest(_("This must be a mapping of keys to values."))
    return value


def small_mapping(value: Any) -> dict[str, Any]:
    """A mapping whose keys are each checked for spelling."""
    if len(mapping(value)) > MAX_ITEMS:
        raise InvalidRequest(_("This may have at most %d keys.") % MAX_ITEMS)
    return value


def json_object(value: Any) -> dict[str, Any]:
    return to_json_data(mapping(value))


def _word(value: Any) -> str:
    """Full-width letters and digits are what a Chinese input method types."""
    return unicodedata.normalize("NFKC", str(value) if isinstance(value, bool) else line(value)).lower()


def _one_of(word: str, choices: Collection[str]) -> str:
    if word not in choices:
        words = {"choices": ", ".join(choices), "value": word}
        raise InvalidRequest(_("This must be one of %(choices)s, not %(value)r.") % words)
    return word


def flag(value: Any) -> bool:
    word = _word(value)
    return _FLAGS[word if word in _FLAGS else _one_of(word, ("true", "false"))]


def risk(value: Any) -> str:
    word = _word(value).removesuffix("风险")
    if word in ("", "unrated"):
        return "unrated"
    return _one_of(_RISKS.get(word, word), _RISKS.values())


def idempotency(value: Any) -> str:
    word = re.sub(r"[- ]", "_", _word(value)).replace("readonly", "read_only")
    if word in _FLAGS:
        return "idempotent" if _FLAGS[word] else "none"
    return _one_of(word, ("read_only", "idempotent", "key", "none"))


def milliseconds(value: Any) -> int:
    found = re.fullmatch(r"([0-9]+|[0-9]{1,3}(?:[,_ ][0-9]{3})+)(\.[0-9]+)? *(\w*)", _word(value))
    if found and found[3] in _UNITS:
        amount = Decimal(re.sub(r"\D", "", found[1]) + (found[2] or "")) * _UNITS[found[3]]
        # 1,500 s is a second and a half to some, and 3.000 is three thousand to others.
        unclear = "," in found[1] if _UNITS[found[3]] > 1 else len(found[2] or "") == 4
        if not unclear and 0 < amount <= MAX_TIMEOUT_MS and amount == int(amount):
            return int(amount)
    raise InvalidRequest(
        _("Give whole milliseconds (3000) or a unit (3s), from 1 ms to 7 days, not %r.") % text(value)
    )


def day(value: Any) -> date:
    if found := re.fullmatch(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?([t ]\d.*)?", _word(value)):
        with suppress(ValueError):
            return date(*map(int, found.groups()[:3]))
    raise InvalidRequest(_("Give a date with its year first, such as 2026-03-01, not %r.") % text(value))


def likely_misspelling(key: str, known: Collection[str]) -> str:
    """The known key that this unknown one probably misspells."""
    typed = re.sub(r"[-_\s]", "", key[:80].lower())
    for candidate in known:
        meant = candidate.replace("_", "").lower()
        if len(set(typed) ^ set(meant)) > 3:  # most are nothing alike, and the rest is slow
            continue
        differing = sum(a != b for a, b in zip(typed, meant, strict=False))
        one_off = len(typed) == len(meant) > 3 and differing == 1 and typed[0] == meant[0]
        swapped = differing == 2 and sorted(typed) == sorted(meant)
        if one_off or swapped or SequenceMatcher(None, typed, meant).ratio() >= 0.85:
            return candidate
    return ""


def refuse_misspelling(key: str, known: Collection[str]) -> None:
    if meant := likely_misspelling(key, known):
        raise InvalidRequest(_("This key is unknown. Did you mean `%s`?") % meant)
