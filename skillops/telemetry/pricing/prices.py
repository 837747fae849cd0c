"""Setting, removing and listing a project's own model prices."""

import math
from dataclasses import dataclass

from django.conf import settings
from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest, NotFound
from skillops.telemetry.models import Currency, Price, TelemetryAudit
from skillops.telemetry.pricing import price_book
from skillops.telemetry.queries import costs
from skillops.telemetry.scope import Scope

MAX_PRICE = 1e6
AUDITED_FIELDS = ("input", "output", "cached_input", "currency", "yuan_per_dollar")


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
        # Most likely a price in yuan, which would be stored as dollars, seven times too high.
        raise InvalidRequest(_("An exchange rate needs the currency CNY."), field="yuan_per_dollar")
    rate = settings.YUAN_PER_DOLLAR if yuan_per_dollar is None else yuan_per_dollar
    if not 0.01 <= rate < math.inf:
        raise InvalidRequest(_("The exchange rate must be at least 0.01."), field="yuan_per_dollar")
    values = {"input": input, "output": output, "cached_input": cached_input, "currency": currency}
    values["units_per_dollar"] = rate if currency == Currency.CNY else 1
    old_price = project.prices.select_for_update().filter(model=name).first()
    price = Price.objects.update_or_create(project=project, model=name, defaults=values)[0]
    after = audit.snapshot(price, AUDITED_FIELDS)
    if details := audit.changes(audit.snapshot(old_price, AUDITED_FIELDS), after) if old_price else after:
        audit.record(project, by, TelemetryAudit.PRICE_SET, f"price:{name}", details)
    return price


@transaction.atomic
def remove_price(*, project: Project, model: str, by: audit.By) -> None:
    price = project.prices.select_for_update().filter(model=model.strip().lower()).first()
    if price is None:
        raise NotFound(_("This project has no price of its own for %s.") % model)
    details = audit.snapshot(price, AUDITED_FIELDS)
    audit.record(project, by, TelemetryAudit.PRICE_REMOVED, f"price:{price.model}", details)
    price.delete()


@dataclass
class ModelPricing:
    """A model's usage, and the two prices that could apply to it."""

    model: str
    used: costs.CostSums  # the model's calls, tokens and cost
    built_in: price_book.Rates | None
    own: Price | None  # the project's own price, which overrides the built-in price


def list_models(project: Project, scope: Scope) -> list[ModelPricing]:
    """Return the models used in the scope, the most expensive first, then the unused ones with a price."""
    own_prices, built_in_book = {price.model: price for price in project.prices.all()}, price_book.PriceBook()

    def pricing(model: str, usage: costs.CostSums) -> ModelPricing:
        price = next(filter(None, map(own_prices.get, price_book.lookup_names(model))), None)
        return ModelPricing(model, usage, built_in_book.rates(model, scope.end_us), price)

    models = [pricing(row.name, row.spending.total) for row in costs.breakdown("model", scope) if row.name]
    listed_names = {model.own.model for model in models if model.own}
    return models + [pricing(name, costs.CostSums()) for name in own_prices if name not in listed_names]
