"""Reads single fields of a definition, in the spellings that people type."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from difflib import SequenceMatcher
from typing import Any

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import skill_yaml_rules
from skillops.definitions.skill_yaml_rules import FLAGS, NAME_SEPARATOR, is_null
from skillops.definitions.yaml_json import JsonFloat, to_json_data

MAX_LINE_LENGTH = 200
MAX_ITEMS = 100  # names in a list, or keys in a mapping


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | date):
        raise InvalidRequest(_("This must be text."))
    return re.sub(r"\r\n?", "\n", value.text if isinstance(value, JsonFloat) else str(value)).strip()


def line(value: Any, max_length: int = MAX_LINE_LENGTH) -> str:
    stripped = text(value)
    if len(stripped) > max_length or any(unicodedata.category(character) == "Cc" for character in stripped):
        raise InvalidRequest(_("This must be one line of at most %d characters.") % max_length)
    return stripped


def name_list(value: Any) -> list[str]:
    """Read a list of names, or text that separates them with commas."""
    items = value if isinstance(value, list | tuple) else NAME_SEPARATOR.split(text(value))
    if len(items) > MAX_ITEMS:
        raise InvalidRequest(_("This may list at most %d names.") % MAX_ITEMS)
    return list(dict.fromkeys(filter(None, (line(item) for item in items if not is_null(item)))))


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidRequest(_("This must be a mapping of keys to values."))
    return value


def small_mapping(value: Any) -> dict[str, Any]:
    """Read a mapping of at most MAX_ITEMS keys. The cap is there because spell-checking a key is slow."""
    if len(mapping(value)) > MAX_ITEMS:
        raise InvalidRequest(_("This may have at most %d keys.") % MAX_ITEMS)
    return value


def json_object(value: Any) -> dict[str, Any]:
    return to_json_data(mapping(value))


def _word(value: Any) -> str:
    """Normalise case, and the full-width letters and digits that a Chinese input method types."""
    return unicodedata.normalize("NFKC", str(value) if isinstance(value, bool) else line(value)).lower()


def _check_choice(word: str, choices: Collection[str]) -> str:
    if word not in choices:
        placeholders = {"choices": ", ".join(choices), "value": word}
        raise InvalidRequest(_("This must be one of %(choices)s, not %(value)r.") % placeholders)
    return word


def flag(value: Any) -> bool:
    word = _word(value)
    return FLAGS[word if word in FLAGS else _check_choice(word, ("true", "false"))]


def risk(value: Any) -> str:
    word = skill_yaml_rules.risk(_word(value))
    return word if word == "unrated" else _check_choice(word, ("low", "medium", "high"))


def idempotency(value: Any) -> str:
    return _check_choice(skill_yaml_rules.idempotency(_word(value)), skill_yaml_rules.IDEMPOTENCY_LEVELS)


def milliseconds(value: Any) -> int:
    if amount := skill_yaml_rules.milliseconds(_word(value)):
        return amount
    message = _("Give whole milliseconds (3000) or a unit (3s), from 1 ms to 7 days, not %r.")
    raise InvalidRequest(message % text(value))


def day(value: Any) -> date:
    if match := re.fullmatch(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?([t ]\d.*)?", _word(value)):
        with suppress(ValueError):
            return date(*map(int, match.groups()[:3]))
    raise InvalidRequest(_("Give a date with its year first, such as 2026-03-01, not %r.") % text(value))


def likely_misspelling(key: str, known_keys: Collection[str]) -> str:
    """Return the known key that `key` is probably a misspelling of, or ""."""
    typed = re.sub(r"[-_\s]", "", key[:80].lower())
    for known_key in known_keys:
        meant = known_key.replace("_", "").lower()
        if len(set(typed) ^ set(meant)) > 3:  # rules out most keys before the slow comparison
            continue
        differing = sum(a != b for a, b in zip(typed, meant, strict=False))
        has_typo = len(typed) == len(meant) > 3 and differing == 1 and typed[0] == meant[0]
        is_swap = differing == 2 and sorted(typed) == sorted(meant)
        if has_typo or is_swap or SequenceMatcher(None, typed, meant).ratio() >= 0.85:
            return known_key
    return ""


def refuse_misspelling(key: str, known_keys: Collection[str]) -> None:
    if meant := likely_misspelling(key, known_keys):
        raise InvalidRequest(_("This key is unknown. Did you mean `%s`?") % meant)
