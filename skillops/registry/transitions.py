"""Pure functions that return the release that an action leads to. `rollouts` decides if it is allowed."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.core.errors import Conflict, InvalidRequest
from skillops.definitions import risk
from skillops.definitions.risk import Risk
from skillops.registry.release import Limits, Release, Stage, Step

Risks = Mapping[str, str]  # by version label: the risk that the version's definition declares
PLAN_APPROVAL_LASTS = timedelta(days=14)  # on top of the minimum times of its steps


def roll_out(
    release: Release,
    version: str,
    step: Step,
    plan: Sequence[Step] | None,
    risks: Risks,
    limits: Mapping[str, float | None] | None = None,
) -> Release:
    """Take `version` to `step`.

    Without a `plan`, the current plan is kept if `step` is the current step or the plan's next. `limits`
    holds only the fields of `Limits` that are to change.
    """
    new_limits = replace(release.limits_of(version), **(limits or {}))
    if version == release.stable:
        if step.stage == Stage.FULL and not release.candidate:
            return replace(release, limits=new_limits)
        raise Conflict(_("%s is the stable version already.") % version, field="version")
    if version != release.candidate:
        release = _without_candidate(release)
        # Approving the first rollout confirms the rating.
        release = replace(release, candidate=version, stable_limits=release.limits, risk_unconfirmed=False)
    release = replace(release, limits=new_limits)
    if plan is None:
        step, plan = _as_planned(release, step)
    if any(earlier.width >= later.width for earlier, later in pairwise([step, *plan])):
        raise InvalidRequest(_("Each step of a plan must be wider than the one before it."), field="plan")
    if step.stage == Stage.FULL:
        return _promote(release, risks[version])
    is_same_plan = bool(plan) and tuple(plan) in (release.plan, release.plan[1:])
    expires_at = release.plan_expires_at if is_same_plan else None
    return replace(release, step=step, plan=tuple(plan), plan_expires_at=expires_at)


def _as_planned(release: Release, step: Step) -> tuple[Step, tuple[Step, ...]]:
    """The current or next step with its minimums, and the steps after it. Any other step has none."""
    for taken, planned in enumerate([release.step, *release.plan[:1]]):
        if planned and planned.width == step.width:
            return planned, release.plan[taken:]
    return step, ()


def approve_plan(release: Release, now: datetime) -> Release:
    """Start the time for which an approval covers the plan."""
    if not (release.step and release.plan):
        return release
    waits = timedelta(minutes=sum(step.min_minutes for step in (release.step, *release.plan)))
    return replace(release, plan_expires_at=now + waits + PLAN_APPROVAL_LASTS)


def without_plan(release: Release) -> Release:
    return replace(release, plan=(), plan_expires_at=None)


def next_step(release: Release, risks: Risks) -> Release:
    return roll_out(release, release.candidate, release.plan[0], None, risks)


def _promote(release: Release, declared_risk: str) -> Release:
    """Make the candidate the stable version."""
    version = release.candidate
    # The skill keeps its rating if the version states no risk, or if a member's rating overrides the version.
    if declared_risk != Risk.UNRATED and not release.rated_by_hand and version not in release.rated:
        release = replace(release, risk=declared_risk)
    earlier = tuple(label for label in (*release.earlier, release.stable) if label not in ("", version))
    return replace(_without_candidate(release), stable=version, earlier=earlier, limits=release.limits)


def _without_candidate(release: Release) -> Release:
    return replace(
        without_plan(release),
        candidate="",
        step=None,
        limits=release.limits_of(release.stable),
        stable_limits=Limits(),
        paused=False,
        whitelist_off=False,
    )


def roll_back(release: Release, risks: Risks) -> Release:
    """Drop the candidate or, if there is none, return to the previous stable version."""
    if release.candidate:
        return _without_candidate(release)
    if version := release.previous:  # the last of `earlier`, the former stable versions
        keeps_rating = version in release.rated or risks[version] == Risk.UNRATED
        level = release.risk if keeps_rating else risk.highest([release.risk, risks[version]])
        return replace(release, risk=level, stable=version, earlier=release.earlier[:-1], limits=Limits())
    raise Conflict(
        _("There is no candidate or earlier version to roll back to. Use the off switch to take it offline.")
    )


def rate(release: Release, level: str, versions: Collection[str]) -> Release:
    """Set the skill's risk. The rating overrides the risk that these existing `versions` declare."""
    if risk.rank(level) > risk.rank(release.risk):
        release = raise_risk(release, level)
    return replace(release, risk=level, rated_by_hand=True, rated=frozenset(versions), risk_unconfirmed=False)


def raise_risk(release: Release, level: str) -> Release:
    """Raise the risk. A plan that was made when the skill needed no approval is dropped."""
    return replace(release if risk.needs_approval(release.risk) else without_plan(release), risk=level)
