"""The bar that sets a page's period and filters, all of which live in its URL."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

from dashboards.common import charts
from dashboards.common.pages import PageContext
from dashboards.common.parameters import NONE
from skillops.telemetry import periods
from skillops.telemetry.queries import overview

PERIODS = ("1h", "24h", "7d", "30d", "90d")
WINDOW = ("period", "from", "to")


@dataclass
class Choice:
    name: str
    any: str
    options: list[str]
    chosen: str


@dataclass
class FilterBar:
    periods: tuple[str, ...]
    period: str  # empty for a period given by its ends
    start: str
    end: str
    choices: list[Choice]
    # The rest of the URL, which each of the bar's two forms must carry along.
    beside_window: list[tuple[str, str]]
    beside_choices: list[tuple[str, str]]


def build(ctx: PageContext, *, skill: str | None = None, without: tuple[str, ...] = ()) -> FilterBar:
    """Rendered by parts/filters.html. A filter is offered only where it could make a difference."""
    query, scope = ctx.request.GET, ctx.scope
    seen = overview.filter_options(scope.replace(skill=scope.skill if skill is None else skill))
    labels = {
        "environment": _("All environments"),
        "version": _("All versions"),
        "channel": _("All channels"),
    }
    choices = []
    for name, label in labels.items():
        chosen = query.get(name, "")
        options = [value or NONE for value in seen[name]]
        if name not in without and (chosen or len(options) > 1):
            choices.append(Choice(name, label, sorted({*options, chosen} - {""}), chosen))
    pairs = [(name, value) for name, values in query.lists() for value in values if name != "cursor"]
    start, end = (charts.wall_time(us, ctx.project.zone)[:16] for us in (scope.start_us, scope.end_us))
    return FilterBar(
        PERIODS,
        "" if query.get("from") or query.get("to") else query.get("period") or periods.DEFAULT,
        start,
        end,
        choices,
        [pair for pair in pairs if pair[0] not in WINDOW],
        [pair for pair in pairs if pair[0] not in {choice.name for choice in choices}],
    )
