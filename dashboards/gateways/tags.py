"""Template tags for what other features' pages show of upstreams and of agents' obedience."""

from django import template
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.publishing import edits, upstream_changes
from skillops.publishing.upstream_changes import UpstreamTool
from skillops.registry.models import Skill
from skillops.rollouts.enforcement import AgentEvidence

register = template.Library()
MAX_NAMES = 3


@register.simple_tag
def changes_to_review(project: Project, skill: str = "") -> list[UpstreamTool]:
    return upstream_changes.awaiting_review(project, skill)


@register.simple_tag
def upstream_names(skill: Skill) -> list[str]:
    return list(dict.fromkeys(row.server for row in edits.namesakes(skill)))


@register.filter
def agent_names(agents: list[AgentEvidence]) -> str:
    names = [each.agent[:60] or _("(no agent name)") for each in agents[:MAX_NAMES]]
    return ", ".join(names + ["…"] * (len(agents) > MAX_NAMES))
