"""What a control would do, so that a page can say it before the click. The gate still decides."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.roles import Actor
from skillops.registry import skills
from skillops.registry.models import Skill
from skillops.rollouts import bases, exposure, gate, moves, wording
from skillops.rollouts.moves import Risks
from skillops.rollouts.release import Release, Stage, Step

FIRST_PERCENT = 10


@dataclass(frozen=True)
class Switch:
    off: bool
    guarded: bool
    restorable_until: datetime | None

    @property
    def waits(self) -> bool:
        return self.off and self.guarded and not self.restorable_until

    @property
    def note(self) -> str:
        if not self.guarded:
            return _("Switching takes effect at once, either way.")
        if not self.off:
            return _(
                "This takes effect at once. You may undo it yourself for an hour; "
                "after that it needs approval."
            )
        if self.restorable_until:
            return _("You may undo this yourself until %(time)s; after that it needs approval.") % {
                "time": self.restorable_until.strftime("%H:%M")
            }
        return _("Undoing this needs another person's approval.")


def switches(actor: Actor, skill: Skill, release: Release, risks: Risks) -> dict[str, Switch]:
    guarded, found = exposure.is_guarded(release, risks), {}
    for name in exposure.SWITCHES:
        until = gate.restorable_until(skill, name, actor)
        found[name] = Switch(getattr(release, name), guarded, until and until.astimezone(actor.project.zone))
    return found


def rollback(release: Release) -> list[str]:
    """In sentences, or empty when there is nothing to roll back."""
    if release.candidate and release.stable:
        effect = _("The candidate %(candidate)s and its plan are dropped. Everyone gets %(stable)s.")
    elif release.candidate:
        effect = _("The candidate %(candidate)s is dropped. With no stable version, the skill goes offline.")
    elif release.earlier:
        effect = _("The stable version %(stable)s is withdrawn. Everyone gets %(earlier)s again.")
    else:
        return []
    parts = {
        "candidate": release.candidate,
        "stable": release.stable,
        "earlier": "".join(release.earlier[-1:]),
    }
    return [effect % parts, *([_("The skill stays switched off.")] if release.switched_off else [])]


def reached(release: Release) -> int:
    """The index of the rollout's stage, or -1 before it starts."""
    return release.step.width[0] if release.step else -1


def advance(release: Release, risks: Risks) -> dict[str, object] | None:
    if not release.plan:
        return None
    step = release.plan[0]
    return {
        "audience": wording.step(step),
        "skips": step.width[0] > reached(release) + 1,
        "waits": _waits(release, _planned(release, risks), risks),
    }


def draft(release: Release, versions: list[str], wanted: str) -> dict[str, Any]:
    """What the form for a move starts with: the next step. `versions` are newest first."""
    version = wanted if wanted in versions else release.candidate or versions[0]
    if version != release.candidate:
        return {"version": version, "step": Step(Stage.INTERNAL, FIRST_PERCENT), "plan": ()}
    if release.plan:
        return {"version": version, "step": release.plan[0], "plan": release.plan[1:]}
    stage = release.stage if release.stage == Stage.PERCENT else Stage.values[reached(release) + 1]
    return {"version": version, "step": Step(stage, release.percent or FIRST_PERCENT), "plan": ()}


def forecast(skill: Skill, body: dict[str, Any]) -> dict[str, object]:
    """For a body of the route `rollout`. Raises what that route would."""
    before, risks = skill.release, bases.risks(skill)
    version = skills.version(skill, body["version"] or before.candidate).label
    aimed = replace(before, internal_group=body["audience"].internal_group or before.internal_group)
    plan = [one["step"] for one in body["plan"]] if "plan" in body else None
    after = moves.roll_out(aimed, version, body["step"], plan, risks)
    return {
        "unchanged": after == before,
        "waits": _waits(before, after, risks),
        "narrows": exposure.narrowed(before, after) != before,
        "plan": after.plan,
        "dropped": before.candidate if before.candidate != version else "",
        "promoted": version if after.stable != before.stable else "",
        "rolled_back": version != before.candidate and version in skills.rolled_back(skill),
        "hidden": after.switched_off or after.paused,
    }


def _waits(before: Release, after: Release, risks: Risks) -> bool:
    return exposure.needs_approval(before, after, risks) and not gate.is_planned(before, after, risks)


def _planned(release: Release, risks: Risks) -> Release:
    return moves.roll_out(release, release.candidate, release.plan[0], None, risks)
