"""The baseline page: an admin records and rates what is already live, then invites a second approver."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.accounts import addresses, invitations
from skillops.core.errors import Unavailable
from skillops.definitions import risk
from skillops.publishing import adoption, baseline
from skillops.registry import drift, skills
from skillops.registry.models import RegistryAudit
from skillops.rollouts import lookups, skill_list
from skillops.rollouts.skill_list import SkillEntry
from skillops.telemetry.queries.metrics import Stats


@dataclass
class BaselineRow:
    """One skill in the table, with the traffic of its versions."""

    registry_entry: SkillEntry
    traffic: dict[str, Stats]  # by version

    @property
    def calls(self) -> int:
        return sum(stats.calls for stats in self.traffic.values())

    @property
    def most_called_version(self) -> str:
        return drift.most_called(self.traffic) if self.traffic else ""

    @property
    def has_several_versions(self) -> bool:
        return len(self.traffic.keys() - {""}) > 1  # the key "" holds the calls that report no version

    @property
    def versions(self) -> list[str]:
        """The registered versions, then the versions seen only in traffic, which the baseline adopts."""
        unregistered = adoption.unregistered_versions(
            self.registry_entry.skill.name, self.traffic, set(self.registry_entry.labels)
        )
        return [*self.registry_entry.labels, *reversed(unregistered)]

    @property
    def default_version(self) -> str:
        version = self.most_called_version
        return version if version in self.versions else self.registry_entry.labels[0]


@page("registry")
def baseline_page(ctx: PageContext) -> HttpResponse:
    project = ctx.project
    if recorded_at := skills.catalogue(project).baseline_at:  # the registry's project-wide row
        return ctx.render(
            "baseline/recorded.html",
            recorded_at=recorded_at,
            audit_entry=project.audit_entries.filter(action=RegistryAudit.REGISTRY_BASELINE).last(),
            approvers=lookups.approvers(project),
            invitation_days=invitations.DEFAULT_DAYS,
        )
    return ctx.render("baseline/form.html", **(_form_context(ctx) if ctx.may["administer"] else {}))


def _form_context(ctx: PageContext) -> dict[str, Any]:
    project = ctx.project
    try:
        traffic_by_skill, storage_down = drift.versions_seen(ctx.scope), False
    except Unavailable:
        traffic_by_skill, storage_down = {}, True
    registered_names = set(project.skills.values_list("name", flat=True))
    entries = skill_list.entries(project, baseline.eligible_skills(project))
    return {
        "rows": [BaselineRow(entry, traffic_by_skill.get(entry.skill.name, {})) for entry in entries],
        "record_url": ctx.api("registry-baseline", **ctx.shared_parameters),
        "has_second_approver": lookups.has_second_approver(project, ctx.actor.user),
        "storage_down": storage_down,
        "start_us": ctx.scope.start_us,
        "unregistered_count": len(traffic_by_skill.keys() - registered_names),
        "already_released_count": len(registered_names) - len(entries),
        "has_suggestions": any(entry.suggestion for entry in entries),
        "risk_levels": [(level, risk.MEANINGS[level]) for level in risk.RATINGS],
        "server_url": addresses.base_url_for(ctx.request),
    }
