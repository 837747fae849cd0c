"""Rebases a pending change request on a release that has changed since it was made: a three-way merge.

A request holds two releases, `before` and its `goal`. Their difference is applied to the `current` release,
and a conflict with what has changed meanwhile voids the request. Nothing here writes to the database.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict, replace

from skillops.definitions import risk
from skillops.registry import exposure, transitions
from skillops.registry.release import Action, Release, Stage, Step
from skillops.registry.transitions import Risks
from skillops.rollouts.models import Change
from skillops.rollouts.whitelists.cells import MAX_IDS

AUDIENCE_FIELDS = ("whitelist", "groups", "internal_group")
RATING_FIELDS = ("risk", "rated", "rated_by_hand", "risk_unconfirmed")


class _MergeConflict(Exception):
    pass


def rebased(change: Change, current: Release, risks: Risks) -> Release | None:
    """The release that approving the request would now give, or None if the request no longer applies."""
    before, goal = change.releases
    try:
        if change.action == Action.ROLL_OUT:
            return _rebase_rollout(before, goal, current, risks)
        if change.action == Action.RATE:
            _require(all(getattr(before, name) == getattr(current, name) for name in RATING_FIELDS))
        elif change.action != Action.SWITCH_ON:
            _require(current.candidate == before.candidate)  # the remaining actions are about one candidate
        return _merge_fields(before, goal, current, Release.__struct_fields__)
    except _MergeConflict:
        return None


def rebased_members(change: Change, current: Iterable[str]) -> frozenset[str] | None:
    """The members that approving a group's request would now give, or None if they are too many."""
    try:
        return _merge(frozenset(change.before), frozenset(change.after), frozenset(current))
    except _MergeConflict:
        return None


def voided_by(after: Release, pending: Iterable[Change], risks: Risks) -> list[Change]:
    """Which of a skill's pending requests would become void if its release became `after`."""
    return [change for change in pending if rebased(change, after, risks) is None]


def is_broader(earlier: Release, later: Release, *, counting_users: bool) -> bool:
    """Whether someone who agreed to `earlier` would want to look again before they agree to `later`."""
    if not counting_users:
        later = replace(later, whitelist=earlier.whitelist)
    return exposure.adds_exposure(earlier, later) or risk.rank(later.risk) > risk.rank(earlier.risk)


def _rebase_rollout(before: Release, goal: Release, current: Release, risks: Risks) -> Release:
    version = goal.newest  # the candidate, or the new stable version if the request is for everyone
    # The approver is shown a diff against the stable version, so the stable version must be the same.
    _require(current.stable == before.stable)
    # A new version may follow a candidate that was rolled back, but must not replace a newer candidate.
    is_new = version != before.candidate
    _require(current.candidate == version or (is_new and current.candidate in (before.candidate, "")))
    step, plan = _step_and_plan(before, goal, current, version)
    limits = [asdict(side) for side in (before.limits_of(version), goal.limits, current.limits_of(version))]
    merged_limits = {name: _merge(*(side[name] for side in limits)) for name in limits[0]}
    with_audience = _merge_fields(before, goal, current, AUDIENCE_FIELDS)
    after = transitions.roll_out(with_audience, version, step, plan, risks, merged_limits)
    if version == current.candidate:
        # Going to everyone ends a pause, which nobody asked for if the pause came after the request.
        turned_off = [name for name in exposure.SWITCHES if getattr(current, name) > getattr(before, name)]
        _require(all(getattr(after, name) for name in turned_off))
    return after


def _step_and_plan(
    before: Release, goal: Release, current: Release, version: str
) -> tuple[Step, tuple[Step, ...]]:
    """The step and plan that the request leads to."""
    target = goal.step or Step(Stage.FULL)
    start = before.step if before.candidate == version else None
    if current.step is None or current.candidate != version:
        return target, goal.plan
    if (target, goal.plan) == (start, before.plan):
        return current.step, current.plan
    is_unmoved = (current.step, current.plan) == (start, before.plan)
    # The request survives if the rollout has moved towards its step. It conflicts with stepping back,
    # dropping the plan, or going past the requested step.
    is_nearer = (start is None or start.width < current.step.width) and current.step.width < target.width
    has_arrived = (current.step, current.plan) == (target, goal.plan)
    _require(is_unmoved or is_nearer or has_arrived)
    return target, goal.plan


def _merge_fields(before: Release, goal: Release, current: Release, fields: Iterable[str]) -> Release:
    sides = (before, goal, current)
    return replace(current, **{name: _merge(*(getattr(side, name) for side in sides)) for name in fields})


def _merge(before: Any, goal: Any, current: Any) -> Any:
    """Three-way merge of one value."""
    if isinstance(current, frozenset):
        # Only what the request adds is added, so a user who was removed meanwhile stays removed.
        merged = (current - (before - goal)) | (goal - before)
        _require(len(merged) <= MAX_IDS)
        return merged
    if goal == before:
        return current
    _require(current in (before, goal))
    return goal


def _require(condition: bool) -> None:
    if not condition:
        raise _MergeConflict
