"""Describes releases, change requests and past changes (`Event`), in sentences and in audit details."""

from collections.abc import Collection

from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from msgspec.structs import asdict

from skillops.accounts import audit
from skillops.core.environment_names import PRODUCTION
from skillops.definitions.risk import Risk
from skillops.registry import version_titles
from skillops.registry.models import Skill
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


def minimums(rollout_step: Step) -> str:
    """What a step waits for, such as "2 h and 200 users". Empty if it waits for a person."""
    minutes, users = rollout_step.minimums
    time = _("%d min") % minutes if minutes % 60 else _("%d h") % (minutes // 60)
    sample = ngettext("%d user", "%d users", users) % users
    if minutes and users:
        return _("%(time)s and %(users)s") % {"time": time, "users": sample}
    return time if minutes else sample if users else ""


def planned_step(rollout_step: Step) -> str:
    words = {"audience": step(rollout_step), "minimums": minimums(rollout_step)}
    return _("%(audience)s (at least %(minimums)s)") % words if words["minimums"] else words["audience"]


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
    after = change.releases[1] if change.action == Action.ROLL_OUT else Release()
    words = {"steps": " → ".join(map(planned_step, after.plan))}
    if after.step and after.advances_by_itself:
        text = _(
            "After at least %(minimums)s, by itself if it is healthy, with no further approval: %(steps)s"
        )
        return text % (words | {"minimums": minimums(after.step)})
    return _("Then, with no further approval: %s") % words["steps"] if after.plan else ""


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
    elif change.promotion:
        patterns[Action.ROLL_OUT] = _("Promote %(skill)s %(version)s from %(source)s to %(audience)s")
    names = {"skill": change.skill.name, "source": (change.promotion or {}).get("from")}
    text = patterns[Action(change.action)] % (_placeholders(change.skill, before, after) | names)
    return text if change.environment == PRODUCTION else f"[{change.environment}] {text}"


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
    if action not in patterns:
        return str(action.label)
    return patterns[action] % _placeholders(release_event.skill, before, after)


def _placeholders(skill: Skill, before: Release, after: Release) -> dict[str, object]:
    return {
        "version": version_titles.title(skill, after.newest),
        "dropped": version_titles.title(skill, before.newest),
        "audience": step(after.step or Step(Stage.FULL)),
        "risk": Risk(after.risk).label,
    }


def still_live(version: str, environments: list[str]) -> str:
    text = _("%(version)s is still live in %(environments)s. Roll it back there too.")
    return text % {"version": version, "environments": ", ".join(environments)} if environments else ""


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
        details["plan"] = list(map(_audited_step, after.plan))
    if after.step and after.advances_by_itself and after.step != before.step:
        details["step"] = _audited_step(after.step)
    old_limits = asdict(before.limits_of(after.newest))
    for name, change in audit.changes(old_limits, asdict(after.limits)).items():
        details[f"{name}_limit"] = change
    details |= list_details(before.whitelist, after.whitelist, "users")
    details |= list_details(before.groups, after.groups, "groups")
    return details | list_details(before.rated, after.rated, "rated_versions")


def _audited_step(rollout_step: Step) -> str:
    """Like `planned_step`, but the same in every language."""
    name = f"{rollout_step.percent:g}%" if rollout_step.percent else rollout_step.stage
    terms = [f"{n} {unit}" for n, unit in zip(rollout_step.minimums, ("min", "users"), strict=True) if n]
    return f"{name} ({', '.join(terms)})" if terms else name


def list_details(before: Collection[str], after: Collection[str], noun: str) -> dict[str, object]:
    """Audit details for a changed list: `NOUN_added` and `NOUN_removed`, where there are any."""
    differences = {f"{noun}_added": set(after) - set(before), f"{noun}_removed": set(before) - set(after)}
    return {name: sorted(items) for name, items in differences.items() if items}
