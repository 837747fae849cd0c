"""Computes a model call's cost, from the project's own prices or else the offline table of genai-prices."""

import math
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from skillops.core.times import MINUTE, to_datetime
from skillops.telemetry.models import Price
from skillops.telemetry.spans import Span

# Built-in prices depend on the date and the time of day. They are constant, and cached, for slots this long.
PRICE_SLOT_US = 30 * MINUTE
# Prices also depend on the number of input tokens, in tiers that start at multiples of this many tokens.
TIER_STEP = 1000


class Rates(NamedTuple):
    """Dollars per million tokens of each kind. `call` is dollars per model call."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    call: float = 0


class PriceBook:
    def __init__(self, prices: Iterable[Price] = ()) -> None:
        self.project_rates = {price.model: _project_rates(price) for price in prices}

    def rates(self, model: str, at_us: int, input_tokens: int = 0) -> Rates | None:
        for name in lookup_names(model):
            if name in self.project_rates:
                return self.project_rates[name]
        if (built_in := _built_in_model(model)) is None:
            return None
        time_slot = at_us // PRICE_SLOT_US if isinstance(built_in.prices, list) else 0
        return _built_in_rates(model, time_slot, math.ceil(input_tokens / TIER_STEP))

    def cost(self, span: Span, model: str) -> float | None:
        """Return the cost in dollars, or None if the price or the token counts are unknown."""
        if span.cost_usd is not None:
            return span.cost_usd
        if span.input_tokens is None and span.output_tokens is None:
            return None
        tokens = span.input_tokens or 0
        if (rates := self.rates(model, span.start_us, tokens)) is None:
            return None
        cache_reads = min(span.cached_input_tokens, tokens) if span.cached_input_tokens else 0
        cache_writes = min(span.cache_write_tokens, tokens - cache_reads) if span.cache_write_tokens else 0
        per_million = (
            (tokens - cache_reads - cache_writes) * rates.input
            + cache_reads * rates.cached_input
            + cache_writes * rates.cache_write
            + (span.output_tokens or 0) * rates.output
        )
        return per_million / 1e6 + rates.call


def _project_rates(price: Price) -> Rates:
    cached_price = price.input if price.cached_input is None else price.cached_input
    amounts = (price.input, price.output, cached_price, price.input)  # a cache write costs as input
    return Rates(*(amount / price.units_per_dollar for amount in amounts))


@lru_cache(maxsize=4096)
def lookup_names(model: str) -> tuple[str, str]:
    """The model's name with and without the provider that gateways put in front, as in `openai/gpt-4o`."""
    name = model.lower()
    return name, name.rpartition("/")[2]


@lru_cache(maxsize=4096)
def _built_in_model(model: str) -> ModelInfo | None:
    full_name, bare_name = lookup_names(model)
    if full_name.startswith(("ollama/", "ollama_chat/")):
        return None  # self-hosted: the maker's list price does not apply
    provider, _, rest = full_name.partition("/")
    for name, provider_id in ((rest, provider), (full_name, None), (bare_name, None)):
        if name:
            with suppress(LookupError):
                return get_snapshot().find_provider_model(name, None, provider_id, None)[1]
    return None


@lru_cache(maxsize=16384)
def _built_in_rates(model: str, time_slot: int, tier_steps: int) -> Rates | None:
    built_in = _built_in_model(model)
    assert built_in is not None
    prices = built_in.get_prices(to_datetime(time_slot * PRICE_SLOT_US))

    def rate(price: Decimal | TieredPrices | None, default: float = 0) -> float:
        if isinstance(price, TieredPrices):
            tier_prices = [tier.price for tier in price.tiers if tier_steps * TIER_STEP > tier.start]
            return float(tier_prices[-1] if tier_prices else price.base)
        return default if price is None else float(price)

    if prices.input_mtok is None and prices.output_mtok is None:
        return None
    input_rate = rate(prices.input_mtok)
    return Rates(
        input_rate,
        rate(prices.output_mtok),
        rate(prices.cache_read_mtok, input_rate),
        rate(prices.cache_write_mtok, input_rate),
        rate(prices.requests_kcount) / 1000,  # the table gives dollars per thousand requests
    )
