"""Day one: an admin records what is live already and rates it, and then invites a second approver."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from dashboards.drift import views
from skillops.accounts import addresses, invitations
from skillops.core.errors import Unavailable
from skillops.definitions import risk
from skillops.publishing import adoption
from skillops.publishing import baseline as day_one
from skillops.registry import drift, skills
from skillops.registry.models import RegistryAudit
from skillops.rollouts import approvers, skill_list
from skillops.rollouts.skill_list import SkillEntry
from skillops.telemetry.queries.metrics import Stats


@dataclass
class Row:
    entry: SkillEntry
    seen: dict[str, Stats]  # by version

    @property
    def calls(self) -> int:
        return sum(stats.calls for stats in self.seen.values())

    @property
    def most_called(self) -> str:
        return drift.most_called(self.seen) if self.seen else ""

    @property
    def is_mixed(self) -> bool:
        return len(self.seen.keys() - {""}) > 1

    @property
    def versions(self) -> list[str]:
        """The registered ones, and then those that only the traffic knows, which recording adopts."""
        others = adoption.unregistered_versions(self.entry.skill.name, self.seen, set(self.entry.labels))
        return [*self.entry.labels, *reversed(others)]

    @property
    def live(self) -> str:
        return self.most_called if self.most_called in self.versions else self.entry.labels[0]


@page("registry")
def baseline(ctx: PageContext) -> HttpResponse:
    project = ctx.project
    if recorded := skills.catalogue(project).baseline_at:
        return ctx.render(
            "baseline/recorded.html",
            recorded=recorded,
            record=project.audit_entries.filter(action=RegistryAudit.REGISTRY_BASELINE).last(),
            approvers=approvers.in_project(project),
            days=invitations.DEFAULT_DAYS,
        )
    return ctx.render("baseline/form.html", **(_choices(ctx) if ctx.may["administer"] else {}))


def _choices(ctx: PageContext) -> dict[str, Any]:
    project = ctx.project
    try:
        seen, no_health = drift.versions_seen(ctx.scope), False
    except Unavailable:
        seen, no_health = {}, True
    registered = set(project.skills.values_list("name", flat=True))
    entries = skill_list.entries(project, day_one.eligible_skills(project))
    return {
        "rows": [Row(one, seen.get(one.skill.name, {})) for one in entries],
        "route": views.adoption(ctx, "registry-baseline"),
        "has_second_approver": approvers.has_second_approver(project, ctx.actor.user),
        "no_health": no_health,
        "start_us": ctx.scope.start_us,
        "unregistered": len(seen.keys() - registered),
        "governed": len(registered) - len(entries),
        "suggestions": any(one.suggestion for one in entries),
        "levels": [(level, risk.MEANINGS[level]) for level in risk.RATINGS],
        "server": addresses.base_url_for(ctx.request),
    }
