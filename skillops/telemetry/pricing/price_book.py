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

# Built-in prices depend on the date and the time of day, but never change within this, so they are cached.
PRICE_PERIOD_US = 30 * MINUTE
# They also depend on the number of input tokens, in tiers that start at multiples of this.
TIER_STEP = 1000


class Rates(NamedTuple):
    """Dollars per million tokens, and per call."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    call: float = 0


class PriceBook:
    def __init__(self, prices: Iterable[Price] = ()) -> None:
        self.own = {price.model: _own_rates(price) for price in prices}

    def rates(self, model: str, at_us: int, input_tokens: int = 0) -> Rates | None:
        for name in lookup_names(model):
            if name in self.own:
                return self.own[name]
        if (built_in := _built_in_model(model)) is None:
            return None
        period = at_us // PRICE_PERIOD_US if isinstance(built_in.prices, list) else 0
        return _built_in_rates(model, period, math.ceil(input_tokens / TIER_STEP))

    def cost(self, span: Span, model: str) -> float | None:
        """Return the cost in dollars, or None if the price or the token counts are unknown."""
        if span.cost_usd is not None:
            return span.cost_usd
        if span.input_tokens is None and span.output_tokens is None:
            return None
        tokens = span.input_tokens or 0
        if (rates := self.rates(model, span.start_us, tokens)) is None:
            return None
        cached = min(span.cached_input_tokens, tokens) if span.cached_input_tokens else 0
        written = min(span.cache_write_tokens, tokens - cached) if span.cache_write_tokens else 0
        per_million = (
            (tokens - cached - written) * rates.input
            + cached * rates.cached_input
            + written * rates.cache_write
            + (span.output_tokens or 0) * rates.output
        )
        return per_million / 1e6 + rates.call


def _own_rates(price: Price) -> Rates:
    cached = price.input if price.cached_input is None else price.cached_input
    amounts = (price.input, price.output, cached, price.input)
    return Rates(*(amount / price.units_per_dollar for amount in amounts))


@lru_cache(maxsize=4096)
def lookup_names(model: str) -> tuple[str, str]:
    """The model's name with and without the provider that gateways put in front, as in `openai/gpt-4o`."""
    name = model.lower()
    return name, name.rpartition("/")[2]


@lru_cache(maxsize=4096)
def _built_in_model(model: str) -> ModelInfo | None:
    whole, bare = lookup_names(model)
    if whole.startswith(("ollama/", "ollama_chat/")):
        return None  # self-hosted: the maker's list price says nothing about it
    provider, _, rest = whole.partition("/")
    for name, provider_id in ((rest, provider), (whole, None), (bare, None)):
        if name:
            with suppress(LookupError):
                return get_snapshot().find_provider_model(name, None, provider_id, None)[1]
    return None


@lru_cache(maxsize=16384)
def _built_in_rates(model: str, period: int, tier_steps: int) -> Rates | None:
    built_in = _built_in_model(model)
    assert built_in is not None
    prices = built_in.get_prices(to_datetime(period * PRICE_PERIOD_US))

    def rate(price: Decimal | TieredPrices | None, default: float = 0) -> float:
        if isinstance(price, TieredPrices):
            reached = [tier.price for tier in price.tiers if tier_steps * TIER_STEP > tier.start]
            return float(reached[-1] if reached else price.base)
        return default if price is None else float(price)

    if prices.input_mtok is None and prices.output_mtok is None:
        return None
    base = rate(prices.input_mtok)
    return Rates(
        base,
        rate(prices.output_mtok),
        rate(prices.cache_read_mtok, base),
        rate(prices.cache_write_mtok, base),
        rate(prices.requests_kcount) / 1000,
    )
