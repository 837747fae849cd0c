"""What a model call cost: the project's own prices first, then the offline table of genai-prices."""

import math
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.utils.translation import gettext as _
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest, NotFound
from skillops.telemetry.models import Currency, Price
from skillops.telemetry.spans import Span
from skillops.telemetry.times import MINUTE, to_datetime

MAX_PRICE = 1e6
# The table's prices change by date and by time of day, never more finely than this.
PRICE_PERIOD = 30 * MINUTE
# Its tiers start at round numbers of input tokens.
TIER_STEP = 1000
AUDITED = ("input", "output", "cached_input", "currency", "yuan_per_dollar")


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
        if self.own:
            for name in spellings(model):
                if name in self.own:
                    return self.own[name]
        listed = _listed(model)
        if listed is None:
            return None
        period = at_us // PRICE_PERIOD if isinstance(listed.prices, list) else 0
        return _listed_rates(model, period, -(-input_tokens // TIER_STEP))

    def cost(self, span: Span, model: str) -> float | None:
        """None when the price or the token counts are unknown."""
        if span.cost_usd is not None:
            return span.cost_usd
        if span.input_tokens is None and span.output_tokens is None:
            return None
        tokens = span.input_tokens or 0
        rates = self.rates(model, span.start_us, tokens)
        if rates is None:
            return None
        cached = written = 0
        if span.cached_input_tokens or span.cache_write_tokens:
            cached = min(span.cached_input_tokens or 0, tokens)
            written = min(span.cache_write_tokens or 0, tokens - cached)
        per_million = (
            (tokens - cached - written) * rates.input
            + cached * rates.cached_input
            + written * rates.cache_write
            + (span.output_tokens or 0) * rates.output
        )
        return per_million / 1e6 + rates.call


@transaction.atomic
def set_price(
    *,
    project: Project,
    model: str,
    input: float,
    output: float,
    cached_input: float | None = None,
    currency: str = Currency.USD,
    yuan_per_dollar: float | None = None,
    by: audit.By,
) -> Price:
    name = model.strip().lower()
    if not 0 < len(name) <= 256:
        raise InvalidRequest(_("A model's name is 1 to 256 characters."), field="model")
    for field, amount in (("input", input), ("output", output), ("cached_input", cached_input or 0)):
        if not 0 <= amount <= MAX_PRICE:
            raise InvalidRequest(_("A price is between 0 and 1,000,000 per million tokens."), field=field)
    if currency not in Currency.values:
        raise InvalidRequest(_("The currency is USD or CNY."), field="currency")
    if currency != Currency.CNY and yuan_per_dollar is not None:
        # Most likely a price in yuan, which would be stored as seven times too dear.
        raise InvalidRequest(_("An exchange rate needs the currency CNY."), field="yuan_per_dollar")
    rate = settings.YUAN_PER_DOLLAR if yuan_per_dollar is None else yuan_per_dollar
    if not 0.01 <= rate < math.inf:
        raise InvalidRequest(_("The exchange rate must be at least 0.01."), field="yuan_per_dollar")
    values = {"input": input, "output": output, "cached_input": cached_input, "currency": currency}
    values["units_per_dollar"] = rate if currency == Currency.CNY else 1
    old = project.prices.select_for_update().filter(model=name).first()
    price = Price.objects.update_or_create(project=project, model=name, defaults=values)[0]
    now = audit.state(price, AUDITED)
    if details := audit.changes(audit.state(old, AUDITED), now) if old else now:
        audit.record(project=project, by=by, action="price.set", subject=f"price:{name}", details=details)
    return price


@transaction.atomic
def remove_price(*, project: Project, model: str, by: audit.By) -> None:
    price = project.prices.select_for_update().filter(model=model.strip().lower()).first()
    if price is None:
        raise NotFound(_("This project has no price of its own for %s.") % model)
    details = audit.state(price, AUDITED)
    audit.record(
        project=project, by=by, action="price.removed", subject=f"price:{price.model}", details=details
    )
    price.delete()


def _own_rates(price: Price) -> Rates:
    cached = price.input if price.cached_input is None else price.cached_input
    return Rates(
        *(amount / price.units_per_dollar for amount in (price.input, price.output, cached, price.input))
    )


def spellings(model: str) -> tuple[str, str]:
    """Gateways put their provider in front: `openai/gpt-4o-mini`."""
    name = model.lower()
    return name, name.rpartition("/")[2]


@lru_cache(maxsize=4096)
def _listed(model: str) -> ModelInfo | None:
    whole, bare = spellings(model)
    if whole.startswith(("ollama/", "ollama_chat/")):
        return None  # self-hosted: the maker's list price says nothing about it
    provider, _, rest = whole.partition("/")
    for name, provider_id in ((rest, provider), (whole, None), (bare, None)):
        try:
            if name:
                return get_snapshot().find_provider_model(name, None, provider_id, None)[1]
        except LookupError:
            continue
    return None


@lru_cache(maxsize=16384)
def _listed_rates(model: str, period: int, tier_steps: int) -> Rates | None:
    listed = _listed(model)
    assert listed is not None
    prices = listed.get_prices(to_datetime(period * PRICE_PERIOD))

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
