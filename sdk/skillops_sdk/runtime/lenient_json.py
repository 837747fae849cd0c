"""Parsing an object from text that is nearly JSON. A library repairs it, and the repair is checked."""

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
# Repairing takes more than linear time.
MAX_REPAIR_CHARACTERS = 16 * 1024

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
    found = _load(text, may_be_cut)
    if isinstance(found, str):  # encoded twice
        found = _load(found, may_be_cut)
    if not isinstance(found, dict | None):
        raise ValueError("they must be a JSON object")
    return found or {}


def differs(raw: Any, params: dict[str, Any]) -> bool:
    """Whether the params differ from what was written."""
    try:
        written = json.loads(raw or "{}") if isinstance(raw, str) else raw or {}
        return payloads.canonical_json(written) != payloads.canonical_json(params)
    except (TypeError, ValueError):
        return True


def _load(text: str, may_be_cut: bool) -> Any:
    try:
        return json.loads(text if text.strip() else "null", object_pairs_hook=_refuse_conflicting_keys)
    except json.JSONDecodeError as error:
        if len(text) > MAX_REPAIR_CHARACTERS or not (opened := re.search("[{｛]", text)):
            raise ValueError(f"they are not JSON: {error}") from None
    tokens = list(_tokens(text[opened.start() :], may_be_cut))
    repaired = json_repair.loads(" ".join(tokens), skip_json_loads=True)
    # Check that every token survived: the library reads `100 * 3` as 100, and `12:05` as 12.
    written, kept = [token for token in tokens if token not in _PUNCTUATION], list(_leaves(repaired))
    if len(written) != len(kept) or not all(map(_token_matches, written, kept)):
        raise ValueError("they are not JSON, and repairing them would change a value; quote each text")
    return repaired


def _refuse_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if conflicting := [key for key, value in pairs if found[key] is not value and found[key] != value]:
        raise ValueError(f"they give {conflicting[0][:80]} twice")
    return found


def _tokens(text: str, may_be_cut: bool) -> Iterator[str]:
    """Yield the tokens of the first object. Prose may follow it."""
    depth = 0
    for found in _TOKEN.finditer(text):
        token, narrow = found[0].strip(), yaml_values.narrow(found[0]).strip()
        if re.fullmatch("0[0-9]+", narrow):  # which the library would read without its zeros
            yield f'"{narrow}"'
        else:
            yield narrow if narrow in _PUNCTUATION or NUMBER.fullmatch(narrow) else token
        if not (depth := depth + (narrow == "{") - (narrow == "}")):
            if re.search("[{｛]", text[found.end() :]):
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
    return value in meanings or value in [each.rstrip() for each in meanings if isinstance(each, str)]
