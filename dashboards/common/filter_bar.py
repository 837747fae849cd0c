"""The period and filter controls at the top of a page. Their state is kept in the URL."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

from dashboards.common import charts
from dashboards.common.pages import PageContext
from dashboards.common.parameters import NONE, ScopeQuery
from skillops.telemetry import periods
from skillops.telemetry.queries import overview

PRESET_PERIODS = ("1h", "24h", "7d", "30d", "90d")


@dataclass
class Select:
    name: str
    blank_label: str  # the label of the option that does not filter
    options: list[str]
    selected_value: str


@dataclass
class FilterBar:
    periods: tuple[str, ...]
    period: str  # empty when `from` or `to` is given
    start: str  # local time, to the minute
    end: str
    selects: list[Select]
    # The rest of the query string, which each of the bar's two forms repeats in hidden fields.
    period_form_hidden: list[tuple[str, str]]
    select_form_hidden: list[tuple[str, str]]


def build(ctx: PageContext, *, skill: str | None = None, without: tuple[str, ...] = ()) -> FilterBar:
    """The data for common/filters.html. A filter appears if it is set or has several values."""
    query, scope = ctx.query(ScopeQuery), ctx.scope
    values_in_period = overview.filter_options(scope.replace(skill=scope.skill if skill is None else skill))
    blank_labels = {
        "environment": _("All environments"),
        "version": _("All versions"),
        "channel": _("All channels"),
    }
    selects = []
    for name, label in blank_labels.items():
        selected_value = query[name]
        options = [value or NONE for value in values_in_period[name]]
        if name not in without and (selected_value or len(options) > 1):
            selects.append(Select(name, label, sorted({*options, selected_value} - {""}), selected_value))
    start, end = (charts.wall_time(us, ctx.project.zone)[:16] for us in (scope.start_us, scope.end_us))
    return FilterBar(
        PRESET_PERIODS,
        "" if query["from"] or query["to"] else query["period"] or periods.DEFAULT,
        start,
        end,
        selects,
        ctx.parameters_except("cursor", "period", "from", "to"),
        ctx.parameters_except("cursor", *(select.name for select in selects)),
    )
