"""Computes a model call's cost, from the project's own prices or else the offline table of genai-prices."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import msgspec
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from skillops.core.times import MINUTE, to_datetime
from skillops.telemetry.models import Price
from skillops.telemetry.spans import Span

# Built-in prices depend on the date and the time of day. They are constant, and cached, for slots this long.
PRICE_SLOT_US = 30 * MINUTE
# Prices also depend on the number of input tokens, in tiers that start at multiples of this many tokens.
TIER_STEP = 1000
STANDARD_TIERS = ("", "default", "standard", "standard_only", "auto", "on_demand")  # names of the list price

SELF_HOSTED = "self-hosted"  # a provider to whom no maker's list price applies
_SELF_HOSTED_NAME = re.compile(
    r"self-hosted|ollama|vllm|lm[_ -]?studio|llama[._-]?cpp|llamafile|sglang|xinference"
)
_SELF_HOSTED_PORTS = ("11434", "1234")  # the defaults of Ollama and LM Studio
_OLLAMA_TAG = re.compile(r":(?:latest|(?:\d+x)?\d[\d.]*[bm](?:-.*)?)$")  # as in `deepseek-r1:8b`
_BEDROCK_ID = re.compile(r"(?:^|/)(?:[a-z-]+\.)?[a-z][a-z0-9]+\.[a-z][\w.-]*(?::\w+)*$")  # `us.meta.llama3-…`


class UsageDetails(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    """What else a model call's cost depends on. Its field names are stored, so they must not change."""

    # These four are parts of the span's counts.
    cache_write_1h_tokens: int = 0
    audio_input_tokens: int = 0
    audio_output_tokens: int = 0
    cached_audio_tokens: int = 0
    web_searches: int = 0  # that the provider ran
    unaccounted_tokens: int = 0  # in the sender's total, and in none of its counts
    service_tier: str = ""  # empty for the standard one
    estimated_cost_usd: float | None = None  # from the framework's list of prices; a project's own price wins


class Rates(NamedTuple):
    """Dollars per million tokens of each kind. `call` is dollars per model call."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    call: float = 0
    # None where the kind has no price of its own.
    cache_write_1h: float | None = None
    audio_input: float | None = None
    audio_output: float | None = None
    cached_audio: float | None = None
    web_search: float = 0  # dollars for each
    uncertain: str = ""  # see `ModelCall.uncertain`


_NO_DETAILS = UsageDetails()
_decode_details = msgspec.json.Decoder(UsageDetails).decode


class PriceBook:
    def __init__(self, prices: Iterable[Price] = ()) -> None:
        self.project_rates = {price.model: _project_rates(price) for price in prices}

    def rates(
        self, model: str, at_us: int, input_tokens: int = 0, provider: str = "", service_tier: str = ""
    ) -> Rates | None:
        if rates := self._own_rates(model):
            return rates._replace(uncertain="tier") if service_tier else rates
        if (found := _built_in_model(model, provider)) is None:
            return None
        changes_with_time = isinstance(found[0].prices, list) or service_tier
        time_slot = at_us // PRICE_SLOT_US if changes_with_time else 0
        return _built_in_rates(model, provider, service_tier, time_slot, math.ceil(input_tokens / TIER_STEP))

    def _own_rates(self, model: str) -> Rates | None:
        return next(filter(None, map(self.project_rates.get, lookup_names(model))), None)

    def cost(self, span: Span, model: str) -> tuple[float | None, str]:
        """Return the cost in dollars, or None if it is unknown, and the reason if it is uncertain."""
        if span.cost_usd is not None:
            return span.cost_usd, ""
        if span.input_tokens is None and span.output_tokens is None:
            return None, ""
        details = _decode_details(span.usage_details) if span.usage_details else _NO_DETAILS
        estimate = None if span.provider == SELF_HOSTED else details.estimated_cost_usd
        if estimate is not None and not self._own_rates(model):
            return estimate, ""
        rates = self.rates(model, span.start_us, span.input_tokens or 0, span.provider, details.service_tier)
        if rates is None:
            return None, ""
        return _cost(span, details, rates), "tokens" if details.unaccounted_tokens else rates.uncertain


def _cost(span: Span, details: UsageDetails, rates: Rates) -> float:
    tokens, output_tokens = span.input_tokens or 0, span.output_tokens or 0
    cache_reads = min(span.cached_input_tokens, tokens) if span.cached_input_tokens else 0
    cache_writes = min(span.cache_write_tokens, tokens - cache_reads) if span.cache_write_tokens else 0
    uncached = tokens - cache_reads - cache_writes
    per_million = (
        uncached * rates.input
        + cache_reads * rates.cached_input
        + cache_writes * rates.cache_write
        + output_tokens * rates.output
    )
    if details is not _NO_DETAILS:
        uncached_audio = max(0, details.audio_input_tokens - details.cached_audio_tokens)
        # Each is part of a count above, and pays the difference between its own rate and that count's.
        for part, whole, rate, paid in (
            (details.cache_write_1h_tokens, cache_writes, rates.cache_write_1h, rates.cache_write),
            (uncached_audio, uncached, rates.audio_input, rates.input),
            (details.cached_audio_tokens, cache_reads, rates.cached_audio, rates.cached_input),
            (details.audio_output_tokens, output_tokens, rates.audio_output, rates.output),
        ):
            if rate is not None:
                per_million += min(part, whole) * (rate - paid)
    return per_million / 1e6 + rates.call + details.web_searches * rates.web_search


def _project_rates(price: Price) -> Rates:
    cached_price = price.input if price.cached_input is None else price.cached_input
    amounts = (price.input, price.output, cached_price, price.input)  # a cache write costs as input
    input_rate, output_rate, cached_rate, write_rate = (amount / price.units_per_dollar for amount in amounts)
    return Rates(input_rate, output_rate, cached_rate, write_rate)


@lru_cache(maxsize=4096)
def lookup_names(model: str) -> tuple[str, ...]:
    """The model's name with and without the providers that go in front of it, as in `openai/gpt-4o`."""
    name = re.sub(r"^([a-z-]+):(?=[a-z]+-)", r"\1/", model.lower())  # as in `openai:gpt-4o`
    return model.lower(), name.partition("/")[2] or name, name.rpartition("/")[2]


@lru_cache(maxsize=4096)
def qualified_name(model: str, provider: str) -> str:
    """Put the provider before a model's name if the price depends on it, so that a name has one price."""
    served, by_name = (_built_in_model(model, listed_by) for listed_by in (provider, ""))
    is_same = (served and served[0]) is (by_name and by_name[0])
    return model if is_same else f"{provider}/{model}"


@lru_cache(maxsize=1024)
def provider_id(name: str, endpoint: str = "", port: str = "") -> str:
    """Return who served a model call: a provider of the table, SELF_HOSTED, or "" if that is not known.

    The endpoint is the better evidence, because OpenAI's client calls every provider "openai".
    """
    providers, name = get_snapshot().providers, name.lower()
    url = endpoint if "://" in endpoint else f"https://{endpoint}/"
    if by_url := next((provider for provider in providers if re.match(provider.api_pattern, url)), None):
        return by_url.id
    host = url.split("/")[2]
    if _SELF_HOSTED_NAME.search(f"{name} {host}") or (port or host.rpartition(":")[2]) in _SELF_HOSTED_PORTS:
        return SELF_HOSTED
    # The first word decides, as in `azure.ai.openai`, `groq.chat` and `x_ai`.
    first_word = name.partition(".")[0]
    spellings = (first_word.replace("_", "-"), first_word.partition("_")[0], name)
    return next((found.id for text in spellings if (found := find_provider_by_id(providers, text))), "")


@lru_cache(maxsize=4096)
def _built_in_model(model: str, provider: str) -> tuple[ModelInfo, bool] | None:
    """Return the model's entry, and whether it is from another provider than the one that served it."""
    full_name, _, bare_name = lookup_names(model.removeprefix(f"{provider}/"))
    prefix, _, rest = full_name.partition("/")
    prefix_provider = provider_id(prefix) if rest else ""
    # Any compatible server may go by "openai".
    host = "" if provider == "openai" else provider
    if SELF_HOSTED in (provider, prefix_provider) or (not host and _OLLAMA_TAG.search(full_name)):
        return None
    # Frameworks name the maker of a Bedrock model, or themselves, as its provider.
    candidates = [(bare_name, "aws")] if _BEDROCK_ID.search(full_name) else []
    candidates += [(full_name, host), (bare_name, host)] if host else []
    served_count = len(candidates)
    candidates += [(rest, prefix_provider)] if prefix_provider else []
    candidates += [(full_name, ""), (bare_name, ""), (bare_name, "openai")]  # the last finds its embeddings
    for index, (name, listed_by) in enumerate(candidates):
        with suppress(LookupError):
            entry = get_snapshot().find_provider_model(name, None, listed_by or None, None)[1]
            return entry, bool(host) and index >= served_count
    return None


@lru_cache(maxsize=16384)
def _built_in_rates(
    model: str, provider: str, service_tier: str, time_slot: int, tier_steps: int
) -> Rates | None:
    found = _built_in_model(model, provider)
    assert found is not None
    entry, is_from_another_provider = found
    uncertain = "provider" if is_from_another_provider else ""
    # The table names a tier under several keys, such as `service_tier`, `processing` and `speed`.
    conditions = [variant.when for variant in entry.price_variants or ()]
    context = {key: value for when in conditions for key, value in when.items() if value == service_tier}
    if service_tier and not context:
        uncertain = "tier"
    prices = entry.get_prices(to_datetime(time_slot * PRICE_SLOT_US), context)

    def rate(name: str) -> float | None:
        price: Decimal | TieredPrices | None = getattr(prices, name, None)
        if isinstance(price, TieredPrices):
            tier_prices = [tier.price for tier in price.tiers if tier_steps * TIER_STEP > tier.start]
            return float(tier_prices[-1] if tier_prices else price.base)
        return None if price is None else float(price)

    input_rate, output_rate = rate("input_mtok"), rate("output_mtok")
    if input_rate is None and output_rate is None:
        return None
    cached_rate, write_rate = (
        input_rate if (own := rate(name)) is None else own for name in ("cache_read_mtok", "cache_write_mtok")
    )
    return Rates(
        input_rate or 0,
        output_rate or 0,
        cached_rate or 0,
        write_rate or 0,
        (rate("requests_kcount") or 0) / 1000,  # the table gives dollars per thousand requests
        rate("cache_write_1h_mtok"),
        rate("input_audio_mtok"),
        rate("output_audio_mtok"),
        rate("cache_audio_read_mtok"),
        (rate("web_searches_kcount") or 0) / 1000,
        uncertain,
    )
