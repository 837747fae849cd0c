"""A router that needs no model: it matches words, and finds params by their enums, patterns and types."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from skillops_sdk import payloads
from skillops_sdk.agent.routing import Choice, Situation
from skillops_sdk.loading.definitions import Definition
from skillops_sdk.loading.schemas import Schema
from skillops_sdk.runtime import coercion, params, similarity

# A cosine similarity of at least this is a clear match, if no other skill comes close.
CLEAR_MATCH = 0.15
MAX_CANDIDATES = 5
MAX_REQUEST_CHARACTERS = 2000
_WHOLE_WORD = r"(?<![A-Za-z0-9])(?:{})(?![A-Za-z0-9])"
_NUMBER = r"(?<![\w.,-])-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?(?!\w|[.,][0-9]| ?[十百千万亿%])"


class OfflineRouter:
    """Makes one call for a request, and replies with that call's message."""

    def route(self, situation: Situation) -> Choice:
        if situation.steps:
            result = situation.steps[-1].result
            return Choice(reply=result.user_message or payloads.strict_json(result.data))
        choice = _choose(situation.request, situation)
        if situation.unfinished:
            # Treat the request as the answer to the agent's question, unless it clearly starts another.
            joined = _choose(f"{situation.unfinished}\n{situation.request}", situation)
            if (choice.confidence or 0) < 0.5 or (choice.skill == joined.skill and choice.missing):
                return joined
        return choice


def _choose(text: str, situation: Situation) -> Choice:
    text = unicodedata.normalize("NFKC", text[-MAX_REQUEST_CHARACTERS:])
    ranked = [pair for pair in similarity.rank(text, situation.skills) if pair[0] > 0]
    if not ranked:
        return Choice(confidence=0)
    (best, skill), second = ranked[0], ranked[1][0] if ranked[1:] else 0
    confidence = min(1, best / CLEAR_MATCH) * (1 - (second / best) ** 2)
    found = _extract_params(text, skill)
    schema = params.schema_for_model(skill)
    given = found.keys() | {
        name for name, each in schema["properties"].items() if "default" in _as_schema(each)
    }
    return Choice(
        skill.name,
        found,
        confidence=round(confidence, 2),
        candidates=[each.name for _, each in ranked[:MAX_CANDIDATES]],
        missing=[name for name in schema["required"] if name not in given],
    )


def _as_schema(schema: Any) -> Schema:
    return schema if isinstance(schema, dict) else {}


def _extract_params(text: str, skill: Definition) -> dict[str, Any]:
    """Find the params that are unambiguous in the text. Of two numbers, neither is taken."""
    schema, found, rest = params.schema_for_model(skill), dict[str, Any](), text
    fields = {name: _as_schema(each) for name, each in schema["properties"].items()}
    numeric = [name for name, each in fields.items() if each.get("type") in ("integer", "number")]
    # Numbers last, since ids and dates hold digits.
    for name in sorted(fields, key=numeric.__contains__):
        field, pattern, flags = fields[name], "", re.IGNORECASE
        if words := [*map(str, field.get("enum", [])), *skill.aliases.get(name, {})]:
            pattern = _WHOLE_WORD.format("|".join(map(re.escape, sorted(words, key=len, reverse=True))))
        elif "pattern" in field:
            pattern = _WHOLE_WORD.format(field["pattern"].removeprefix("^").removesuffix("$"))
            flags = re.NOFLAG
        elif field.get("format") == "date":
            pattern = coercion.DATE_PATTERN
        elif numeric == [name]:
            pattern, flags = _NUMBER, re.ASCII
        with suppress(re.error):  # a pattern in a dialect that Python lacks
            if pattern and len(matches := {each[0] for each in re.finditer(pattern, rest, flags)}) == 1:
                found[name] = matches.pop()
            rest = re.sub(pattern, " ", rest, flags=flags) if pattern else rest
    free_text = [
        name for name in schema["required"] if fields.get(name, {}).keys() <= {"type", "description", "title"}
    ]
    if len(free_text) == 1 and fields.get(free_text[0], {}).get("type") == "string" and skill.read_only:
        found[free_text[0]] = text  # such as a search's query
    return found
