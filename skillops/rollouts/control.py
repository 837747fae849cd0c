"""What people can do to a skill's release. Pages, the API and the demo all call these."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.core.errors import Conflict, NotFound
from skillops.evals import blocking
from skillops.registry import skills
from skillops.registry.models import Skill
from skillops.rollouts import amending, bases, gate, history, ledger, moves, wording
from skillops.rollouts.gate import Ask, Result
from skillops.rollouts.models import Action
from skillops.rollouts.release import INTERNAL_GROUP, Release, Step

SWITCHES = {
    Action.SWITCH_OFF: ("switched_off", True),
    Action.SWITCH_ON: ("switched_off", False),
    Action.PAUSE: ("paused", True),
    Action.RESUME: ("paused", False),
    Action.WHITELIST_OFF: ("whitelist_off", True),
    Action.WHITELIST_ON: ("whitelist_off", False),
}


@dataclass(frozen=True)
class Audience:
    """None leaves that part as it is."""

    whitelist: Collection[str] | None = None
    groups: Collection[str] | None = None
    internal_group: str | None = None
    mode: str = "replace"  # what `whitelist` does to the saved list: see `amending`


UNCHANGED = Audience()


def roll_out(
    ask: Ask,
    *,
    version: str,
    step: Step,
    audience: Audience = UNCHANGED,
    plan: Sequence[Step] | None = None,
    limits: Mapping[str, float | None] | None = None,
) -> Result:
    """An empty `version` means the present candidate."""
    with blocking.evaluating(ask.actor.user), transaction.atomic():
        skill = gate.enter(ask)
        label = skills.version(skill, version).label if version else _candidate(skill.release)
        aimed = _aimed(skill.project, skill.release, audience)
        after = moves.roll_out(aimed, label, step, plan, bases.risks(skill), limits)
        return gate.submit(ask, skill, Action.ROLL_OUT, after)


def advance(ask: Ask, *, to: Step | None = None, version: str = "") -> Result:
    """Naming the step makes a repeat harmless, and naming the version keeps it off a later rollout."""
    with blocking.evaluating(ask.actor.user), transaction.atomic():
        skill = gate.enter(ask)
        release = skill.release
        if version and version != (release.candidate or release.stable):
            raise Conflict(_("Version %s is not being rolled out.") % version, field="version")
        if to and _has_reached(skill, to):
            return Result(applied=False, note=_("The rollout has already reached that step."))
        if not release.plan:
            raise Conflict(_("This rollout has no planned step left."))
        if to and to != release.plan[0]:
            raise Conflict(_("The plan's next step is %s.") % wording.step(release.plan[0]), field="stage")
        if release.paused:
            raise Conflict(_("The rollout is paused. Resume it first."))
        after = moves.roll_out(release, release.candidate, release.plan[0], None, bases.risks(skill))
        return gate.submit(ask, skill, Action.ROLL_OUT, after)


def _has_reached(skill: Skill, step: Step) -> bool:
    """False once the rollout was rolled back, which a pipeline that advances it must get to hear."""
    latest = next(reversed(history.rollouts(skill)), None)
    return latest is not None and not latest.ended_by and latest.stays[-1].step.width >= step.width


@transaction.atomic
def set_audience(ask: Ask, audience: Audience) -> Result:
    skill = gate.enter(ask)
    return gate.submit(ask, skill, Action.SET_WHITELIST, _aimed(skill.project, skill.release, audience))


@transaction.atomic
def switch(ask: Ask, action: Action) -> Result:
    skill = gate.enter(ask)
    name, value = SWITCHES[action]
    if name != "switched_off":
        _candidate(skill.release)
    if value and skill.restorable.get(name, {}).get("user") not in (None, ask.actor.user.pk):
        # It is off already, but now two people want it so, and neither may undo that alone.
        del skill.restorable[name]
        ledger.write(skill, skill.release, action=action, by=ask.actor.user, reason=ask.reason)
    return gate.submit(ask, skill, action, replace(skill.release, **{name: value}))


@transaction.atomic
def rate(ask: Ask, level: str) -> Result:
    skill = gate.enter(ask)
    return gate.submit(ask, skill, Action.RATE, moves.rate(skill.release, level, bases.risks(skill)))


@transaction.atomic
def roll_back(ask: Ask, version: str = "") -> Result:
    """Withdraw a version. Never held: it only returns people to a version that everyone has had.

    A request may arrive twice, or just after the guard has acted. So the stable version is withdrawn only
    by one that names it, or that proves with a `revision` that its sender saw no candidate.
    """
    skill = gate.enter(dataclasses.replace(ask, revision=None))
    release = skill.release
    if version and skills.version(skill, version).label not in (release.candidate, release.stable):
        return _not_live(skill, version)
    gate.check_revision(ask, skill)
    if not (version or release.candidate) and ask.revision is None and release.earlier:
        text = _("There is no candidate to drop. To withdraw the stable version, send `version`: %s.")
        raise Conflict(text % release.stable, field="version")
    waiting, risks = gate.pending_ids(skill), bases.risks(skill)
    steps, note = [moves.roll_back(release, risks)], ""
    if version == release.stable != "" and release.candidate:
        # The candidate was approved, and is judged, against the version that goes. The guard does the same.
        steps.append(moves.roll_back(steps[0], risks))
        note = _("The candidate %(newer)s was dropped along with %(version)s, the version that it follows.")
        note %= {"newer": release.candidate, "version": version}
    for after in steps:
        ledger.write(skill, after, action=Action.ROLL_BACK, by=ask.actor.user, reason=ask.reason)
    return Result(applied=True, voided=gate.voided_among(skill, waiting), note=note)


def _not_live(skill: Skill, version: str) -> Result:
    last = skill.events.filter(action=Action.ROLL_BACK).last()
    just_dropped = last is not None and last.releases[0].candidate == version
    if version in skill.release.earlier and not just_dropped:
        # Its sender most likely wants to return to this version, and must not believe that they have.
        text = _("%(version)s is an earlier version. Name the one to withdraw, such as %(live)s.")
        live = skill.release.candidate or skill.release.stable
        raise Conflict(text % {"version": version, "live": live}, field="version")
    return Result(applied=False, note=_("Version %s is not live, so nothing was changed.") % version)


def _candidate(release: Release) -> str:
    if not release.candidate:
        raise Conflict(_("No rollout is in progress. Start one by naming a version."), field="version")
    return release.candidate


def _aimed(project: Project, release: Release, audience: Audience) -> Release:
    whitelist = release.whitelist
    if audience.whitelist is not None:
        whitelist = frozenset(amending.amended(whitelist, audience.whitelist, audience.mode))
    after = replace(
        release,
        whitelist=whitelist,
        groups=release.groups if audience.groups is None else frozenset(audience.groups),
        internal_group=audience.internal_group or release.internal_group,
    )
    new = after.named_groups - release.named_groups - {INTERNAL_GROUP}
    if unknown := new - bases.members(project, new).keys():
        raise NotFound(_("There is no group named %s.") % min(unknown), field="groups")
    return after
