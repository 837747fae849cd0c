"""Changes to releases and groups, in words for people and in details for the audit log."""

from collections.abc import Collection

from django.utils.translation import gettext as _
from msgspec.structs import asdict

from skillops.accounts import audit
from skillops.definitions.risk import Risk
from skillops.registry.release import Action, Limits, Release, Stage, Step
from skillops.rollouts.models import Change, Event, Update

AUDITED_FIELDS = ("risk", "state", "stable", "candidate", "stage", "percent", "internal_group")


def step(one: Step) -> str:
    if one.stage == Stage.PERCENT:
        return _("%s of users") % f"{one.percent:g}%"
    audiences = {
        Stage.INTERNAL: _("internal users"),
        Stage.WHITELIST: _("the whitelist"),
        Stage.FULL: _("everyone"),
    }
    return audiences[Stage(one.stage)]


def current_audience(release: Release) -> str:
    """Everyone who gets the candidate while all switches are on, since a stage includes those before it."""
    if release.stage == Stage.PERCENT:
        return _("Internal users, the whitelist and %s of all users") % f"{release.percent:g}%"
    if release.stage == Stage.WHITELIST:
        return _("Internal users and the whitelist")
    return _("Internal users") if release.step else ""


def limits(given: Limits) -> str:
    latency, cost = (_("no limit") if one is None else f"{one:g}×" for one in (given.latency, given.cost))
    return _("latency %(latency)s, cost %(cost)s") % {"latency": latency, "cost": cost}


def new_limits(before: Release, after: Release) -> str:
    """The limits that a change sets, unless the version has or would start with them anyway."""
    if after.limits == before.limits_of(after.candidate or after.stable):
        return ""
    return _("Guard limits: %s") % limits(after.limits)


def _only_limits(before: Release, after: Release) -> bool:
    unmoved = (before.stable, before.candidate, before.step) == (after.stable, after.candidate, after.step)
    return unmoved and after.limits != before.limits and after.plan == before.plan


def remaining_plan(change: Change) -> str:
    """The further steps that approving a rollout covers, which its summary leaves out."""
    plan = change.releases[1].plan if change.action == Action.ROLL_OUT else ()
    return _("Then, with no further approval: %s") % " → ".join(map(step, plan)) if plan else ""


def request(change: Change) -> str:
    if change.skill is None:
        added = len(set(change.after) - set(change.before))
        return _("Add users to the group %(group)s: %(count)d") % {"group": change.group, "count": added}
    before, after = change.releases
    patterns = {
        Action.ROLL_OUT: _("Roll out %(skill)s %(version)s to %(audience)s"),
        Action.RESUME: _("Resume the rollout of %(skill)s %(version)s"),
        Action.SWITCH_ON: _("Bring %(skill)s back online"),
        Action.WHITELIST_ON: _("Switch on the whitelist of %(skill)s %(version)s"),
        Action.SET_WHITELIST: _("Add to the whitelist of %(skill)s %(version)s"),
        Action.RATE: _("Rate the risk of %(skill)s: %(risk)s"),
    }
    if _only_limits(before, after):
        patterns[Action.ROLL_OUT] = _("Change the guard's limits for %(skill)s %(version)s")
    return patterns[Action(change.action)] % {"skill": change.skill.name, **_placeholders(before, after)}


def mention(change: Change) -> str:
    """A request, as named in a sentence about something else."""
    parts = {"id": change.pk, "user": change.requested_by, "summary": request(change)}
    return _("request %(id)d by %(user)s (%(summary)s)") % parts


def update(one: Update) -> str:
    parts = {"what": Action(one.action).label, "target": one.target, "user": one.actor}
    return _("Since it was requested: %(what)s (%(target)s), by %(user)s.") % parts


def event(one: Event) -> str:
    patterns = {
        Action.BASELINE: _("Version %(version)s recorded as live"),
        Action.ROLL_OUT: _("Version %(version)s to %(audience)s"),
        Action.ROLL_BACK: _("Version %(dropped)s rolled back"),
        Action.RATE: _("Risk rated: %(risk)s"),
    }
    if _only_limits(*one.releases):
        patterns[Action.ROLL_OUT] = _("Limits of version %(version)s changed")
    action = Action(one.action)
    return patterns[action] % _placeholders(*one.releases) if action in patterns else str(action.label)


def _placeholders(before: Release, after: Release) -> dict[str, object]:
    return {
        "version": after.candidate or after.stable,
        "dropped": before.candidate or before.stable,
        "audience": step(after.step or Step(Stage.FULL)),
        "risk": Risk(after.risk).label,
    }


def request_details(change: Change) -> dict[str, object]:
    return (
        release_details(*change.releases)
        if change.skill
        else list_details(change.before, change.after, "users")
    )


def release_details(before: Release, after: Release) -> dict[str, object]:
    found = audit.changes(audit.snapshot(before, AUDITED_FIELDS), audit.snapshot(after, AUDITED_FIELDS))
    if after.plan and after.plan != before.plan:
        found["plan"] = [f"{one.percent:g}%" if one.percent else one.stage for one in after.plan]
    earlier = asdict(before.limits_of(after.candidate or after.stable))
    for name, change in audit.changes(earlier, asdict(after.limits)).items():
        found[f"{name}_limit"] = change
    return (
        found
        | list_details(before.whitelist, after.whitelist, "users")
        | list_details(before.groups, after.groups, "groups")
        | list_details(before.rated, after.rated, "rated_versions")
    )


def list_details(before: Collection[str], after: Collection[str], noun: str) -> dict[str, object]:
    both = {f"{noun}_added": set(after) - set(before), f"{noun}_removed": set(before) - set(after)}
    return {name: sorted(items) for name, items in both.items() if items}
