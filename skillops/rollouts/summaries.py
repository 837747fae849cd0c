"""Describes releases, change requests and past changes (`Event`), in sentences and in audit details."""

from collections.abc import Collection

from django.utils.translation import gettext as _
from msgspec.structs import asdict

from skillops.accounts import audit
from skillops.definitions.risk import Risk
from skillops.registry.release import Action, Limits, Release, Stage, Step
from skillops.rollouts.models import Change, Event, Update

AUDITED_FIELDS = ("risk", "state", "stable", "candidate", "stage", "percent", "internal_group")


def step(rollout_step: Step) -> str:
    """Who a step reaches, as the end of a sentence."""
    if rollout_step.stage == Stage.PERCENT:
        return _("%s of users") % f"{rollout_step.percent:g}%"
    if rollout_step.stage == Stage.INTERNAL:
        return _("internal users")
    return _("the whitelist") if rollout_step.stage == Stage.WHITELIST else _("everyone")


def current_audience(release: Release) -> str:
    """Everyone who gets the candidate while all switches are on. A stage includes earlier stages."""
    if release.stage == Stage.PERCENT:
        return _("Internal users, the whitelist and %s of all users") % f"{release.percent:g}%"
    if release.stage == Stage.WHITELIST:
        return _("Internal users and the whitelist")
    return _("Internal users") if release.step else ""


def limits(caps: Limits) -> str:
    latency, cost = (_("no limit") if cap is None else f"{cap:g}×" for cap in (caps.latency, caps.cost))
    return _("latency %(latency)s, cost %(cost)s") % {"latency": latency, "cost": cost}


def new_limits(before: Release, after: Release) -> str:
    """Describe the guard limits that a change sets. Empty if the version already has the same ones."""
    if after.limits == before.limits_of(after.newest):
        return ""
    return _("Guard limits: %s") % limits(after.limits)


def _changes_only_limits(before: Release, after: Release) -> bool:
    same_step = (before.stable, before.candidate, before.step) == (after.stable, after.candidate, after.step)
    return same_step and after.limits != before.limits and after.plan == before.plan


def remaining_plan(change: Change) -> str:
    """Describe the further steps that approving a rollout also covers. `request()` omits them."""
    plan = change.releases[1].plan if change.action == Action.ROLL_OUT else ()  # [1]: the requested release
    return _("Then, with no further approval: %s") % " → ".join(map(step, plan)) if plan else ""


def request(change: Change) -> str:
    """What a change request asks for, in one line."""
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
    if _changes_only_limits(before, after):
        patterns[Action.ROLL_OUT] = _("Change the guard's limits for %(skill)s %(version)s")
    return patterns[Action(change.action)] % {"skill": change.skill.name, **_placeholders(before, after)}


def notice_title(change: Change) -> str:
    return _("%(state)s: %(change)s") % {"state": Change.State(change.state).label, "change": request(change)}


def notice_body(change: Change) -> str:
    lines = [_("Requested by %s.") % change.requested_by, change.reason, remaining_plan(change)]
    if change.skill:
        lines.append(new_limits(*change.releases))
    if change.state == Change.State.VOID:
        lines.append(change.comment or _("It was edited, or what it was based on has changed."))
    elif change.closed_by:
        lines += [_("Closed by %s.") % change.closed_by, change.comment]
    return "\n".join(filter(None, lines))


def mention(change: Change) -> str:
    """A request's number, requester and summary, as a phrase for use within another sentence."""
    values = {"id": change.pk, "user": change.requested_by, "summary": request(change)}
    return _("request %(id)d by %(user)s (%(summary)s)") % values


def update(cause: Update) -> str:
    """Describe a later change that widened a pending request, such as users added to one of its groups."""
    values = {"what": Action(cause.action).label, "target": cause.target, "user": cause.actor}
    return _("Since it was requested: %(what)s (%(target)s), by %(user)s.") % values


def event(release_event: Event) -> str:
    patterns = {
        Action.BASELINE: _("Version %(version)s recorded as live"),
        Action.ROLL_OUT: _("Version %(version)s to %(audience)s"),
        Action.ROLL_BACK: _("Version %(dropped)s rolled back"),
        Action.RATE: _("Risk rated: %(risk)s"),
    }
    action, (before, after) = Action(release_event.action), release_event.releases
    if _changes_only_limits(before, after):
        patterns[Action.ROLL_OUT] = _("Limits of version %(version)s changed")
    return patterns[action] % _placeholders(before, after) if action in patterns else str(action.label)


def _placeholders(before: Release, after: Release) -> dict[str, object]:
    return {
        "version": after.newest,
        "dropped": before.newest,
        "audience": step(after.step or Step(Stage.FULL)),
        "risk": Risk(after.risk).label,
    }


def also_dropped(newer: str, version: str) -> str:
    text = _("The candidate %(newer)s was dropped along with %(version)s, the version that it follows.")
    return text % {"newer": newer, "version": version}


def request_details(change: Change) -> dict[str, object]:
    if change.skill:
        return release_details(*change.releases)
    return list_details(change.before, change.after, "users")


def release_details(before: Release, after: Release) -> dict[str, object]:
    details = audit.changes(audit.snapshot(before, AUDITED_FIELDS), audit.snapshot(after, AUDITED_FIELDS))
    if after.plan and after.plan != before.plan:
        details["plan"] = [f"{step.percent:g}%" if step.percent else step.stage for step in after.plan]
    old_limits = asdict(before.limits_of(after.newest))
    for name, change in audit.changes(old_limits, asdict(after.limits)).items():
        details[f"{name}_limit"] = change
    details |= list_details(before.whitelist, after.whitelist, "users")
    details |= list_details(before.groups, after.groups, "groups")
    return details | list_details(before.rated, after.rated, "rated_versions")


def list_details(before: Collection[str], after: Collection[str], noun: str) -> dict[str, object]:
    """Audit details for a changed list: `NOUN_added` and `NOUN_removed`, where there are any."""
    differences = {f"{noun}_added": set(after) - set(before), f"{noun}_removed": set(before) - set(after)}
    return {name: sorted(items) for name, items in differences.items() if items}
