"""Finds the skills that nobody used: registered or offered to models, and never called in a period."""

from dataclasses import dataclass
from datetime import datetime

from skillops.accounts.models import Project
from skillops.core import times
from skillops.registry import observed
from skillops.telemetry.queries import metrics
from skillops.telemetry.scope import Scope
from skillops.telemetry.spans import is_transfer


@dataclass(frozen=True)
class UnusedSkill:
    skill: str
    registered: bool
    last_offered: datetime | None  # None if no span of the period shows it on offer


def find(project: Project, scope: Scope) -> list[UnusedSkill]:
    """The unused skills by name, those that models were offered first."""
    offered = {name: times.to_datetime(at_us) for name, at_us in observed.offered_skills(scope).items()}
    if any("_to_" in name for name in offered):
        agents = metrics.calls_by(scope, "agent")
        offered = {name: at for name, at in offered.items() if not is_transfer(name, agents)}
    registered = set(project.skills.values_list("name", flat=True))
    # A built-in tool that is hidden was used all the same.
    called = metrics.calls_by(scope.replace(hide_built_in=False), "skill")
    names = (registered | offered.keys()) - called.keys()
    unused = [
        UnusedSkill(name, name in registered, offered.get(name))
        for name in names
        if scope.skill in (None, name)
    ]
    return sorted(unused, key=lambda row: (row.last_offered is None, row.skill))
