"""Rebases a pending change request on a release that has changed since it was made: a three-way merge.

A request holds the release `before` it and the release that it `asked` for. What it asked to change is
applied to the `current` release, and all else is taken from that. If the two changes conflict, the request
becomes void. Nothing here writes.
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
    before, asked = change.releases
    try:
        if change.action == Action.ROLL_OUT:
            return _rebase_rollout(before, asked, current, risks)
        if change.action == Action.RATE:
            _require(all(getattr(before, name) == getattr(current, name) for name in RATING_FIELDS))
        elif change.action != Action.SWITCH_ON:
            _require(current.candidate == before.candidate)  # the remaining actions are about one candidate
        return _merge_fields(before, asked, current, Release.__struct_fields__)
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


def _rebase_rollout(before: Release, asked: Release, current: Release, risks: Risks) -> Release:
    version = asked.newest
    # The approver is shown a diff against the stable version, so that must not have changed.
    _require(current.stable == before.stable)
    # A new version may be the fix for a candidate that was rolled back, but must not end a newer one.
    is_new = version != before.candidate
    _require(current.candidate == version or (is_new and current.candidate in (before.candidate, "")))
    step, plan = _step_and_plan(before, asked, current, version)
    limits = [asdict(side) for side in (before.limits_of(version), asked.limits, current.limits_of(version))]
    merged_limits = {name: _merge(*(side[name] for side in limits)) for name in limits[0]}
    with_audience = _merge_fields(before, asked, current, AUDIENCE_FIELDS)
    after = transitions.roll_out(with_audience, version, step, plan, risks, merged_limits)
    if version == current.candidate:
        # Going to everyone ends a pause, which nobody asked for if the pause came after the request.
        newly_off = [name for name in exposure.SWITCHES if getattr(current, name) > getattr(before, name)]
        _require(all(getattr(after, name) for name in newly_off))
    return after


def _step_and_plan(
    before: Release, asked: Release, current: Release, version: str
) -> tuple[Step, tuple[Step, ...]]:
    """The step and plan that the request leads to."""
    target = asked.step or Step(Stage.FULL)
    start = before.step if before.candidate == version else None
    if current.step is None or current.candidate != version:
        return target, asked.plan
    if (target, asked.plan) == (start, before.plan):
        return current.step, current.plan
    unmoved = (current.step, current.plan) == (start, before.plan)
    # The request survives if the rollout has moved towards its step. It conflicts with stepping back,
    # dropping the plan, or going past that step.
    nearer = (start is None or start.width < current.step.width) and current.step.width < target.width
    same = (current.step, current.plan) == (target, asked.plan)
    _require(unmoved or nearer or same)
    return target, asked.plan


def _merge_fields(before: Release, asked: Release, current: Release, fields: Iterable[str]) -> Release:
    sides = (before, asked, current)
    return replace(current, **{name: _merge(*(getattr(side, name) for side in sides)) for name in fields})


def _merge(before: Any, asked: Any, current: Any) -> Any:
    """Three-way merge of one value."""
    if isinstance(current, frozenset):
        # Only what the request adds is added, so a user who was removed meanwhile stays removed.
        merged = (current - (before - asked)) | (asked - before)
        _require(len(merged) <= MAX_IDS)
        return merged
    if asked == before:
        return current
    _require(current in (before, asked))
    return asked


def _require(condition: bool) -> None:
    if not condition:
        raise _MergeConflict
