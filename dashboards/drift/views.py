"""Drift by kind, each finding with the calls behind it."""

from dataclasses import dataclass
from itertools import groupby

from django.utils.translation import gettext_lazy as _

from dashboards.common.pages import SHARED_PARAMETERS, PageContext
from skillops.core import times
from skillops.registry import drift
from skillops.registry.drift import Drift, Kind

ROWS = 200
ADVICE = {
    Kind.OFFLINE_CALLED: _("The registry gives these skills to nobody, but a runtime still calls them."),
    Kind.UNAPPROVED_VERSION: _("These versions run although no rollout or baseline released them."),
    Kind.ROLLED_BACK_VERSION: _("A runtime has not obeyed the rollback. Check that it reads the rules."),
    Kind.UNREGISTERED: _("Adopting registers a skill from its traffic. It does not change what agents run."),
    Kind.UNDECLARED_DEPENDENCY: _("Add the skill that is called to depends_on, in a new version."),
}


@dataclass
class Group:
    kind: Kind
    advice: object
    total: int
    rows: list[tuple[Drift, str]]

    @property
    def adoptable(self) -> list[str]:
        """A name that never succeeded may be the model's invention, so it is adopted only by itself."""
        sound = (one for one, _calls in self.rows if one.succeeded and not one.obstacle)
        return [one.skill for one in sound if self.kind == Kind.UNREGISTERED]


def groups(ctx: PageContext) -> list[Group]:
    made = []
    for kind, run in groupby(drift.find(ctx.project, ctx.scope), lambda one: one.kind):
        found = list(run)
        made.append(Group(kind, ADVICE[kind], len(found), [(one, _calls(ctx, one)) for one in found[:ROWS]]))
    return made


def adoption(ctx: PageContext, route: str = "registry-adopt") -> str:
    """A route that adopts, aimed at the traffic that this page shows."""
    return ctx.api(route, **{name: ctx.request.GET.get(name) for name in SHARED_PARAMETERS})


def _calls(ctx: PageContext, one: Drift) -> str:
    if one.kind == Kind.UNDECLARED_DEPENDENCY:
        return ctx.scoped("calls", skill=one.depends_on, called_by=one.skill)
    query: dict[str, object] = {"skill": one.skill}
    if one.version and one.kind != Kind.UNREGISTERED:
        query["version"] = one.version
    if one.since and times.to_us(one.since) > ctx.scope.start_us:
        query |= ctx.during(times.to_us(one.since), ctx.scope.end_us)
    return ctx.scoped("calls", **query)
