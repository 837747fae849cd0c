"""What a control would do, so that a page can say it before the click. The gate still decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.roles import Actor
from skillops.registry import exposure, skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action, Limits, Release, Stage, Step
from skillops.registry.transitions import Risks
from skillops.rollouts import approval_gate, lookups, rebasing, summaries
from skillops.rollouts.models import Change

FIRST_PERCENT = 10


@dataclass(frozen=True)
class Switch:
    off: bool
    guarded: bool
    restorable_until: datetime | None
    voids: list[Change]  # the pending requests that switching it off would void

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


def switches(
    actor: Actor, skill: Skill, release: Release, risks: Risks, waiting: Sequence[Change]
) -> dict[str, Switch]:
    """`waiting` are the skill's pending requests, here and below."""
    guarded, found = exposure.is_high_risk(release, risks), {}
    for name in exposure.SWITCHES:
        until = approval_gate.restorable_until(skill, name, actor)
        voids = rebasing.voided_by(replace(release, **{name: True}), waiting, risks)
        found[name] = Switch(
            getattr(release, name), guarded, until and until.astimezone(actor.project.zone), voids
        )
    return found


def rollback(release: Release, risks: Risks, waiting: Sequence[Change]) -> dict[str, object] | None:
    if release.candidate and release.stable:
        effect = _("The candidate %(candidate)s and its plan are dropped. Everyone gets %(stable)s.")
    elif release.candidate and release.already_running:
        effect = _("The candidate %(candidate)s is dropped. Everyone gets the agent's own default again.")
    elif release.candidate:
        effect = _("The candidate %(candidate)s is dropped. With no stable version, the skill goes offline.")
    elif release.earlier:
        effect = _("The stable version %(stable)s is withdrawn. Everyone gets %(earlier)s again.")
    else:
        return None
    parts = {
        "candidate": release.candidate,
        "stable": release.stable,
        "earlier": "".join(release.earlier[-1:]),
    }
    return {
        "version": release.candidate or release.stable,
        "effects": [effect % parts, *([_("The skill stays switched off.")] if release.switched_off else [])],
        "voids": rebasing.voided_by(transitions.roll_back(release, risks), waiting, risks),
    }


def reached(release: Release) -> int:
    """The index of the rollout's stage, or -1 before it starts."""
    return release.step.width[0] if release.step else -1


def advance(release: Release, risks: Risks, waiting: Sequence[Change]) -> dict[str, object] | None:
    if not release.plan:
        return None
    step, after = release.plan[0], _planned(release, risks)
    waits = _waits(release, after, risks)
    return {
        "audience": summaries.step(step),
        "skips": step.width[0] > reached(release) + 1,
        "waits": waits,
        "voids": [] if waits else rebasing.voided_by(after, waiting, risks),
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


def limits_by_version(release: Release, versions: list[str]) -> list[tuple[str, Limits]]:
    """The limits that the form shows once a version is chosen."""
    return [(version, release.limits_of(version)) for version in versions]


def forecast(actor: Actor, skill: Skill, body: dict[str, Any]) -> dict[str, object]:
    """For a body of the route `rollout`. Raises what that route would."""
    before, risks = skill.release, skills.declared_risks(skill)
    version = skills.version(skill, body["version"] or before.candidate).label
    aimed = replace(before, internal_group=body["audience"].internal_group or before.internal_group)
    plan = [one["step"] for one in body["plan"]] if "plan" in body else None
    after = transitions.roll_out(aimed, version, body["step"], plan, risks, body.get("limits"))
    waits = _waits(before, after, risks) and not approval_gate.is_confirmation_waived(
        skill, after, risks, actor.user
    )
    narrower, waiting = (
        exposure.narrowing_part(before, after),
        list(lookups.pending_requests(skill.project).filter(skill=skill)),
    )
    voids = rebasing.voided_by(narrower if waits else after, waiting, risks)
    own = [one for one in waiting if (one.requested_by, one.action) == (actor.user, Action.ROLL_OUT)]
    return {
        "unchanged": after == before,
        "waits": waits,
        "narrows": narrower.step != before.step,
        "tightens": narrower.limits != before.limits,
        "voids": [one for one in waiting if one in voids or (waits and one in own)],
        "plan": after.plan,
        "dropped": before.candidate if before.candidate != version else "",
        "promoted": version if after.stable != before.stable else "",
        "rolled_back": version != before.candidate and version in skills.rollback_times(skill),
        "hidden": after.switched_off or after.paused,
    }


def _waits(before: Release, after: Release, risks: Risks) -> bool:
    return exposure.needs_approval(before, after, risks) and not approval_gate.is_next_planned_step(
        before, after, risks
    )


def _planned(release: Release, risks: Risks) -> Release:
    return transitions.roll_out(release, release.candidate, release.plan[0], None, risks)
