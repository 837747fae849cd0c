"""The period and filter controls at the top of a page. Their state is kept in the URL."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.utils.translation import gettext_lazy as _

from dashboards.common import charts
from dashboards.common.pages import PageContext
from dashboards.common.parameters import NONE, ScopeQuery
from skillops.telemetry import periods
from skillops.telemetry.queries import overview
from skillops.telemetry.spans import BUILT_IN_SERVER

PRESET_PERIODS = ("1h", "24h", "7d", "30d", "90d")
BLANK_LABELS = {
    "agent": _("All agents"),
    "server": _("All servers"),
    "environment": _("All environments"),
    "version": _("All versions"),
    "channel": _("All channels"),
}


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
    hide_built_in: bool | None  # None if the checkbox is not offered
    # The rest of the query string, which each of the bar's two forms repeats in hidden fields.
    period_form_hidden: list[tuple[str, str]]
    select_form_hidden: list[tuple[str, str]]


def select(name: str, values: Iterable[str], selected_value: str) -> Select:
    options = {value or NONE for value in values} | {selected_value}
    return Select(name, str(BLANK_LABELS[name]), sorted(options - {""}), selected_value)


def build(
    ctx: PageContext, *, skill: str | None = None, without: tuple[str, ...] = (), with_answering: bool = False
) -> FilterBar:
    """The data for common/filters.html. A filter appears if it is set or has several values."""
    query, scope = ctx.query(ScopeQuery), ctx.scope if skill is None else ctx.scope.replace(skill=skill)
    values_in_period = overview.filter_options(scope, with_answering=with_answering)
    selects = []
    for name in BLANK_LABELS:
        values = values_in_period[name]
        # The checkbox is enough to tell built-in tools from one other server.
        has_choice = len(values) - (name == "server" and BUILT_IN_SERVER in values) > 1
        if name not in without and (query[name] or has_choice):
            selects.append(select(name, values, query[name]))
    can_hide = scope.skill is None and BUILT_IN_SERVER in values_in_period["server"]
    start, end = (charts.wall_time(us, ctx.project.zone)[:16] for us in (scope.start_us, scope.end_us))
    return FilterBar(
        PRESET_PERIODS,
        "" if query["from"] or query["to"] else query["period"] or periods.DEFAULT,
        start,
        end,
        selects,
        scope.hide_built_in if scope.hide_built_in or can_hide else None,
        ctx.parameters_except("cursor", "period", "from", "to"),
        ctx.parameters_except("cursor", "hide_built_in", *(control.name for control in selects)),
    )
