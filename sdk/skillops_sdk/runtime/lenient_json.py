"""Parsing an object from text that is nearly JSON. A library repairs it, and the repair is checked.

In the error messages, "they" are the call's params.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import json_repair

from skillops_sdk import payloads
from skillops_sdk.loading import yaml_values
from skillops_sdk.loading.skill_yaml_rules import NUMBER

MAX_CHARACTERS = 2**20
MAX_REPAIR_CHARACTERS = 16 * 1024  # lower, because repairing takes more than linear time

_PUNCTUATION = "{}[]:,"
_TOKEN = re.compile(
    r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|“[^”]*”|[^\s{}\[\]:,｛｝［］：，"“][^{}\[\]:,｛｝［］：，"“]*|\S""",
    re.DOTALL,
)
_LITERALS = {"true": True, "false": False, "null": None, "none": None}


def parse(raw: Any, *, may_be_cut: bool = False) -> dict[str, Any]:
    """Parse params. Raises ValueError, TypeError or RecursionError. `may_be_cut` allows truncated text."""
    text = raw if isinstance(raw, str) else payloads.strict_json(raw)
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"they are longer than {MAX_CHARACTERS:,} characters")
    value = _load(text, may_be_cut)
    if isinstance(value, str):  # encoded twice
        value = _load(value, may_be_cut)
    if not isinstance(value, dict | None):
        raise ValueError("they must be a JSON object")
    return value or {}


def differs(raw: Any, params: dict[str, Any]) -> bool:
    """Whether the params differ from `raw`, which is what the model wrote."""
    try:
        original = json.loads(raw or "{}") if isinstance(raw, str) else raw or {}
        return payloads.canonical_json(original) != payloads.canonical_json(params)
    except (TypeError, ValueError):
        return True


def _load(text: str, may_be_cut: bool) -> Any:
    try:
        return json.loads(text if text.strip() else "null", object_pairs_hook=_refuse_conflicting_keys)
    except json.JSONDecodeError as error:
        if len(text) > MAX_REPAIR_CHARACTERS or not (first_brace := re.search("[{｛]", text)):
            raise ValueError(f"they are not JSON: {error}") from None
    tokens = list(_tokens(text[first_brace.start() :], may_be_cut))
    repaired = json_repair.loads(" ".join(tokens), skip_json_loads=True)
    # Check that every token survived: the library reads `100 * 3` as 100, and `12:05` as 12.
    value_tokens, leaves = [token for token in tokens if token not in _PUNCTUATION], list(_leaves(repaired))
    if len(value_tokens) != len(leaves) or not all(map(_token_matches, value_tokens, leaves)):
        raise ValueError("they are not JSON, and repairing them would change a value; quote each text")
    return repaired


def _refuse_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    by_key = dict(pairs)
    if conflicts := [key for key, value in pairs if by_key[key] is not value and by_key[key] != value]:
        raise ValueError(f"they give {conflicts[0][:80]} twice")
    return by_key


def _tokens(text: str, may_be_cut: bool) -> Iterator[str]:
    """Yield the tokens of the first object. Prose may follow it."""
    depth = 0
    for match in _TOKEN.finditer(text):
        token, plain = match[0].strip(), yaml_values.half_width(match[0]).strip()
        if re.fullmatch("0[0-9]+", plain):  # quote it, or the library would drop the leading zeros
            yield f'"{plain}"'
        else:
            yield plain if plain in _PUNCTUATION or NUMBER.fullmatch(plain) else token
        if not (depth := depth + (plain == "{") - (plain == "}")):
            if re.search("[{｛]", text[match.end() :]):
                raise ValueError("they are several JSON objects, not one")
            return
    if not may_be_cut:  # `{"amount": 10` may have been 1000
        raise ValueError("they are cut off")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _token_matches(token: str, value: Any) -> bool:
    meanings = [token, _LITERALS.get(token.lower(), token)]
    if len(token) > 1 and token[0] + token[-1] in ('""', "''", "“”"):
        meanings = [token[1:-1]]
        token = '"' + re.sub(r'(?<!\\)"', r'\\"', token[1:-1].replace("\\'", "'")) + '"'
    with suppress(ValueError):
        meanings.append(json.loads(token, strict=False))
    return value in meanings or value in [text.rstrip() for text in meanings if isinstance(text, str)]
