"""The drift section of the registry page."""

from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from django.utils.translation import gettext_lazy as _

from dashboards.common.pages import PageContext
from skillops.core import times
from skillops.registry import drift, observed
from skillops.registry.drift import Drift, Kind

MAX_ROWS_PER_KIND = 200
ADVICE = {
    Kind.OFFLINE_CALLED: _("These skills are offline in the registry, but a runtime still calls them."),
    Kind.UNAPPROVED_VERSION: _("These versions run although no rollout or baseline released them."),
    Kind.ROLLED_BACK_VERSION: _(
        "A runtime still runs a rolled-back version. Check that it fetches the rollout rules."
    ),
    Kind.CHANGED_DEFINITION: _("Models were shown a description or parameters that no released version has."),
    Kind.UNREGISTERED: _("Adopting registers a skill from its traffic. It does not change what agents run."),
    Kind.UNDECLARED_DEPENDENCY: _("Register a new version that lists the called skill in depends_on."),
}


@dataclass
class DriftGroup:
    kind: Kind
    advice: object  # lazily translated text
    total: int  # may exceed the number of `rows`
    rows: list[tuple[Drift, str]]  # each drift, with a link to its calls

    @property
    def adoptable_skills(self) -> list[str]:
        """The skills for "Adopt all". One that no gateway lists and no call ran may be made up."""
        if self.kind != Kind.UNREGISTERED:
            return []
        real = (item for item, _link in self.rows if item.succeeded or item.reported_by)
        return [item.skill for item in real if not (item.obstacle or item.may_be_canary)]


def drift_groups(ctx: PageContext) -> list[DriftGroup]:
    """The period's drift, grouped by kind."""
    groups = []
    for kind, drifts_of_kind in groupby(drift.find(ctx.project, ctx.scope), attrgetter("kind")):
        items = list(drifts_of_kind)
        rows = [(item, _calls_link(ctx, item)) for item in items[:MAX_ROWS_PER_KIND]]
        groups.append(DriftGroup(kind, ADVICE[kind], len(items), rows))
    return groups


def _calls_link(ctx: PageContext, item: Drift) -> str:
    if item.kind == Kind.UNDECLARED_DEPENDENCY:
        return ctx.scoped("calls", skill=item.depends_on, called_by=item.skill)
    query: dict[str, object] = {"skill": item.skill}
    if item.version and item.kind not in (Kind.UNREGISTERED, Kind.CHANGED_DEFINITION):
        query["version"] = item.version
    start_us = max(ctx.scope.start_us, times.to_us(item.since)) if item.since else ctx.scope.start_us
    end_us = ctx.scope.end_us
    if item.until:
        end_us = min(end_us, times.to_us(item.until + observed.CALL_DELAY))
    if (start_us, end_us) != (ctx.scope.start_us, ctx.scope.end_us):
        query |= ctx.during(start_us, end_us)
    return ctx.scoped("calls", **query)
