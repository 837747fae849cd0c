"""The period and filter controls at the top of a page. Their state is kept in the URL."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

from dashboards.common import charts
from dashboards.common.pages import PageContext
from dashboards.common.parameters import NONE, ScopeQuery
from skillops.telemetry import periods
from skillops.telemetry.queries import overview

PERIODS = ("1h", "24h", "7d", "30d", "90d")


@dataclass
class Select:
    name: str
    blank_label: str
    options: list[str]
    chosen: str


@dataclass
class FilterBar:
    periods: tuple[str, ...]
    period: str  # empty when `from` or `to` is given
    start: str
    end: str
    selects: list[Select]
    # The rest of the query string, which each of the bar's two forms repeats in hidden fields.
    period_form_hidden: list[tuple[str, str]]
    select_form_hidden: list[tuple[str, str]]


def build(ctx: PageContext, *, skill: str | None = None, without: tuple[str, ...] = ()) -> FilterBar:
    """The data for common/filters.html. A filter is offered only if it is set, or has several values."""
    query, scope = ctx.query(ScopeQuery), ctx.scope
    seen = overview.filter_options(scope.replace(skill=scope.skill if skill is None else skill))
    labels = {
        "environment": _("All environments"),
        "version": _("All versions"),
        "channel": _("All channels"),
    }
    selects = []
    for name, label in labels.items():
        chosen = query[name]
        options = [value or NONE for value in seen[name]]
        if name not in without and (chosen or len(options) > 1):
            selects.append(Select(name, label, sorted({*options, chosen} - {""}), chosen))
    start, end = (charts.wall_time(us, ctx.project.zone)[:16] for us in (scope.start_us, scope.end_us))
    return FilterBar(
        PERIODS,
        "" if query["from"] or query["to"] else query["period"] or periods.DEFAULT,
        start,
        end,
        selects,
        ctx.parameters_except("cursor", "period", "from", "to"),
        ctx.parameters_except("cursor", *(select.name for select in selects)),
    )
