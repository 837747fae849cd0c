"""The models that a project uses or has priced, each with the prices that could apply to it."""

from dataclasses import dataclass

from skillops.accounts.models import Project
from skillops.telemetry import costs, prices
from skillops.telemetry.models import Price
from skillops.telemetry.scope import Scope


@dataclass
class Entry:
    model: str
    used: costs.Sums
    built_in: prices.Rates | None
    own: Price | None


def models(project: Project, scope: Scope) -> list[Entry]:
    """Those used in the scope, the dearest first, and then the project's prices that none of them took."""
    own, listed = {price.model: price for price in project.prices.all()}, prices.PriceBook()
    entries = [
        Entry(
            line.name,
            line.spending.total,
            listed.rates(line.name, scope.end_us),
            next((own[name] for name in prices.spellings(line.name) if name in own), None),
        )
        for line in costs.by("model", scope)
        if line.name
    ]
    taken = {entry.own.model for entry in entries if entry.own}
    return entries + [
        Entry(name, costs.Sums(), listed.rates(name, scope.end_us), price)
        for name, price in own.items()
        if name not in taken
    ]
