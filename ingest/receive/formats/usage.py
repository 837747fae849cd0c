"""Reading a model call's usage from attributes, or from any provider's own usage object.

A key is understood by its words, so `prompt_tokens_details.cached_tokens`, `cacheReadInputTokens` and
`llm.token_count.prompt_details.cache_read` need no entries of their own. SkillOps's input count includes
cached and audio tokens, and its output count includes reasoning, whichever way the sender counts them.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from ingest.common import values
from ingest.common.errors import InvalidInput
from skillops.telemetry.pricing.price_book import SELF_HOSTED, STANDARD_TIERS, UsageDetails
from skillops.telemetry.spans import Span

Counts = dict[str, Any]  # by a value of `_MEANINGS`

# After these, and after any vendor's `NAME.usage.`, a key names a count.
_NAMESPACE = re.compile(r"\w+\.usage\.|llm\.token_count\.|(?:llm|gen_ai)\.(?=cost\.)|gen_ai\.response\.")
_FILLER = {"token", "tokens", "count", "details", "ephemeral", "content", "usd"}
_SYNONYMS = {
    **{"prompt": "input", "completion": "output", "candidates": "output"},
    **{"cached": "cache", "read": "cache", "hit": "cache", "creation": "write"},
    **{"thoughts": "reasoning", "thinking": "reasoning"},
}
_MEANINGS = {
    frozenset(words.split()): meaning
    for meaning, spellings in {
        "input": ["input", "input eval"],  # "eval" is Ollama's word
        "output": ["output", "eval"],
        "total": ["total"],
        "cache_read": ["cache", "cache input"],
        "cache_write": ["cache write", "cache write input"],
        "cache_write_5m": ["cache write 5m", "cache write 5m input", "5m input", "cache 5m"],
        "cache_write_1h": ["cache write 1h", "cache write 1h input", "1h input", "cache 1h"],
        "reasoning": ["reasoning", "reasoning output"],
        "audio_input": ["audio input"],
        "audio_output": ["audio output"],
        "cached_audio": ["audio cache", "audio cache input"],
        "tool_input": ["tool use input"],  # Gemini counts what its own tools read apart from the prompt
        "web_searches": ["server tool use web search requests"],
        "cost": ["cost", "total cost"],
        "input_cost": ["cost input"],
        "output_cost": ["cost output"],
        "upstream_cost": ["cost upstream inference"],  # OpenRouter's, for a call with the user's own key
    }.items()
    for words in spellings
}
_WORD = re.compile(r"[0-9]+[a-z]|[A-Z]?[a-z]+|[A-Z]+")
# With these keys, Anthropic, Bedrock and Claude Code count the cache beside the input, and not in it.
_CACHE_BESIDE_KEYS = frozenset((
    "cache_read_input_tokens", "cache_creation_input_tokens", "cacheReadInputTokens", "cacheWriteInputTokens",
    "cacheCreationInputTokens", "cache_creation_tokens",
))  # fmt: skip
_FIELDS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cached_input_tokens",
    "cache_write": "cache_write_tokens",
    "cost": "cost_usd",
}
MAX_KEY_LENGTH = 100


@lru_cache(maxsize=4096)
def _meaning(key: str) -> str:
    name = _NAMESPACE.sub("", key, count=1)
    words = {word.lower() for word in _WORD.findall(name)} - _FILLER
    return _MEANINGS.get(frozenset(_SYNONYMS.get(word, word) for word in words), "")


def keys_in(attributes: dict[str, Any]) -> list[str]:
    """Return the attributes that hold usage: those of a convention, or bare ones like `input_tokens`."""
    return [key for key in attributes if len(key) <= MAX_KEY_LENGTH and _is_usage_attribute(key)]


@lru_cache(maxsize=4096)
def _is_usage_attribute(key: str) -> bool:
    is_bare = "." not in key and ("token" in key.lower() or key == "cost_usd")
    return bool((is_bare or _NAMESPACE.match(key)) and _meaning(key))


def read(span: Span, attributes: dict[str, Any], objects: Iterable[Any] = (), tier: Any = None) -> None:
    """Set the span's usage. `objects` are providers' own usage objects, with the most trusted first.

    An attribute is removed if a field now holds its value.
    """
    keys = keys_in(attributes)
    stated = {
        meaning: value for meaning, field in _FIELDS.items() if (value := getattr(span, field)) is not None
    }
    sources = [_counts(dict(_flatten(usage))) for usage in objects if isinstance(usage, dict)]
    sources.append(_counts({key: attributes[key] for key in keys}) | stated)
    # An instrumentation may drop or miscount the cache, so the provider's own count leads.
    counts = next((source for source in sources if source.get("input")), sources[-1])
    for source in sources:
        if source is not counts:
            _fill_gaps(counts, source)
    if "cost" in sources[-1]:
        counts["cost"] = sources[-1]["cost"]
    unaccounted = _settle(counts, span.model)
    for meaning, field in _FIELDS.items():
        if meaning in counts:
            setattr(span, field, min(counts[meaning], values.MAX_TOKENS))
    for key in keys:
        if (meaning := _meaning(key)) in _FIELDS and attributes[key] == counts.get(meaning):
            del attributes[key]
    span.provider = span.provider or counts.get("provider", "")
    details = UsageDetails(
        counts.get("cache_write_1h", 0),
        counts.get("audio_input", 0),
        counts.get("audio_output", 0),
        counts.get("cached_audio", 0),
        counts.get("web_searches", 0),
        unaccounted,
        _tier(tier or counts.get("tier")),
        _number("cost", attributes.get("operation.cost")),  # pydantic-ai's, from the same table as ours
    )
    span.usage_details = "" if details == _NO_DETAILS else _encode(details).decode()


_NO_DETAILS = UsageDetails()
_encode = msgspec.json.Encoder().encode


def _tier(name: Any) -> str:
    return "" if not isinstance(name, str) or name.lower() in STANDARD_TIERS else name.lower()[:40]


def _flatten(usage: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in usage.items():
        if len(key) > MAX_KEY_LENGTH:
            continue
        if isinstance(value, dict) and prefix.count(".") < 2:
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):  # as in `promptTokensDetails: [{"modality": "AUDIO", "tokenCount": 9}]`
            for entry in value:
                if isinstance(entry, dict) and (label := entry.get("modality") or entry.get("ttl")):
                    count = entry.get("tokenCount") or entry.get("token_count") or entry.get("inputTokens")
                    yield f"{key}.{label!s:.10}", count
        else:
            yield prefix + key, value


def _counts(usage: dict[str, Any]) -> Counts:
    counts: Counts = {}
    for key, value in usage.items():
        if not (meaning := _meaning(key)) or (number := _number(meaning, value)) is None:
            continue
        # LiteLLM, OpenLIT and others state a cost of zero for a model that they have no price for.
        if number or not (key.startswith("gen_ai.") and meaning.endswith("cost")):
            counts[meaning] = max(number, counts.get(meaning, 0))  # one count may have two names
    if "cost" not in counts and "input_cost" in counts:
        counts["cost"] = counts["input_cost"] + counts.get("output_cost", 0)
    if "upstream_cost" in counts and (usage.get("is_byok") or not counts.get("cost")):
        counts["cost"] = counts.get("cost", 0) + counts["upstream_cost"]
    if "eval_count" in usage:
        counts["provider"] = SELF_HOSTED
    if "input" in usage or "output" in usage:  # Langfuse's own format counts each kind of token apart
        counts["apart"] = counts["cache_beside"] = True
    elif "prompt_tokens" not in usage and not _CACHE_BESIDE_KEYS.isdisjoint(usage):
        counts["cache_beside"] = True
    if any(key.startswith("thoughts") for key in usage):  # Gemini's
        counts["reasoning_beside"] = True
    if tier := "fast" if usage.get("speed") == "fast" else usage.get("service_tier"):
        counts["tier"] = tier
    return counts


def _number(meaning: str, value: Any) -> Any:
    if value is not None:
        with suppress(InvalidInput):
            return (
                values.number(value, maximum=values.MAX_COST_USD)
                if meaning.endswith("cost")
                else values.count(value)
            )
    return None


def _fill_gaps(counts: Counts, source: Counts) -> None:
    for meaning, value in source.items():
        if meaning == "output":  # a stream's first chunk has an output count too
            counts[meaning] = max(value, counts.get(meaning, 0))
        elif meaning == "cache_beside":
            if "input" not in source:
                counts[meaning] = value
        elif meaning not in ("total", "apart", "reasoning_beside") and not counts.get(meaning):
            counts[meaning] = value


def _settle(counts: Counts, model: str) -> int:
    """Add to the input and output counts what the sender counted beside them.

    Return how many tokens of the total are still not accounted for. The total is the best evidence of how
    the sender counts, and without one its key names have to tell.
    """
    if by_lifetime := counts.get("cache_write_5m", 0) + counts.get("cache_write_1h", 0):
        counts["cache_write"] = max(by_lifetime, counts.get("cache_write", 0))
    if "input" not in counts and "output" not in counts:
        return counts.get("total", 0)
    total, is_apart, is_gemini = counts.get("total", 0), "apart" in counts, "gemini" in model.lower()
    gap = total - counts.get("input", 0) - counts.get("output", 0)
    cached = counts.get("cache_read", 0) + counts.get("cache_write", 0)
    if total and "input" not in counts and "output" in counts and gap > 0:
        counts["input"], gap = gap, 0
    reasoning = counts.get("reasoning", 0)
    for side, extra, is_usually_beside in (
        ("input", cached if gap != reasoning or not gap else 0, "cache_beside" in counts),
        ("output", reasoning, is_apart or "reasoning_beside" in counts),
        ("input", counts.get("tool_input", 0), True),
        ("input", counts.get("audio_input", 0), is_apart),
        ("output", counts.get("audio_output", 0), is_apart),
    ):
        is_beside = extra <= gap if total else is_usually_beside
        if extra and side in counts and (is_beside or extra > counts[side]):
            counts[side] += extra
            gap -= extra
    if gap > 0 and is_gemini and not reasoning:  # Gemini leaves its thinking out of the output count
        counts["output"], gap = counts.get("output", 0) + gap, 0
    return max(gap, 0)
