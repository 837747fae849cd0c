"""Decides whether a change to a release adds exposure, and at what risk. Together these decide approval.

`risks` is each version's declared risk. The skill's rating overrides it for the versions in `release.rated`.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from skillops.definitions import risk
from skillops.definitions.risk import Risk
from skillops.registry.release import Limits, Release
from skillops.registry.transitions import Risks, without_plan

SWITCHES = ("switched_off", "paused", "whitelist_off")  # fields of `Release`; True means turned off


def governing_risk(release: Release, risks: Risks) -> str:
    """The highest of the skill's rating and the risks of the live versions that it does not override."""
    return risk.highest([release.risk, *_declared_risks(release.live - release.rated, risks)])


def _declared_risks(versions: Iterable[str], risks: Risks) -> list[str]:
    """The risks that these versions declare. A version that declares no risk is left out."""
    return [risks[version] for version in versions if risks[version] != Risk.UNRATED]


def awaits_confirmation(release: Release) -> bool:  # of its first rating
    return release.risk_unconfirmed and not risk.needs_approval(release.risk)


def confirms_rating(before: Release, after: Release) -> bool:
    return before.risk_unconfirmed and not after.risk_unconfirmed and not risk.needs_approval(after.risk)


def is_high_risk(release: Release, risks: Risks) -> bool:
    """Whether adding exposure needs approval. Unrated counts as high."""
    return risk.needs_approval(governing_risk(release, risks))


def risk_of_change(before: Release, after: Release, risks: Risks) -> str:
    """The highest of the risks before, after, and declared by any version that a new rating overrides."""
    overridden_risks = _declared_risks(after.rated - before.rated, risks)
    unconfirmed_risks = [Risk.UNRATED.value] if confirms_rating(before, after) else []
    governing_risks = [governing_risk(before, risks), governing_risk(after, risks)]
    return risk.highest([*governing_risks, *overridden_risks, *unconfirmed_risks])


def needs_approval(before: Release, after: Release, risks: Risks) -> bool:
    return risk.needs_approval(risk_of_change(before, after, risks)) and adds_exposure(before, after)


def adds_exposure(before: Release, after: Release) -> bool:
    """Whether the change turns a switch back on, or widens the release in any other way."""
    turns_on = any(getattr(before, switch) and not getattr(after, switch) for switch in SWITCHES)
    return turns_on or widens_ignoring_switches(before, after)


def widens_ignoring_switches(before: Release, after: Release) -> bool:
    """Compares as if every switch were on. Otherwise a release could be widened while it is off."""
    if after.stable != before.stable or released_version(before, after):
        return True
    if _lowers_risk(before, after) or confirms_rating(before, after):
        return True
    if any(loosens(before.limits_of(label), after.limits_of(label)) for label in before.live & after.live):
        return True
    return after.step is not None and (_changes_plan(before, after) or names_more_users(before, after))


def _changes_plan(before: Release, after: Release) -> bool:
    """Whether there are new steps ahead, or new terms for taking the next."""
    if not (after.plan and after.step and before.step):
        return bool(after.plan)
    return (after.plan, after.step.minimums) != (before.plan, before.step.minimums)


def names_more_users(before: Release, after: Release) -> bool:
    """Whether a rollout gains whitelisted users or groups, or gets another internal group."""
    grows = not (after.whitelist <= before.whitelist and after.groups <= before.groups)
    return before.step is not None and (grows or after.internal_group != before.internal_group)


def loosens(before: Limits, after: Limits) -> bool:
    return tightest(before, after) != after


def tightest(first: Limits, second: Limits) -> Limits:
    def lowest(*multiples: float | None) -> float | None:
        return min((multiple for multiple in multiples if multiple is not None), default=None)

    return Limits(latency=lowest(first.latency, second.latency), cost=lowest(first.cost, second.cost))


def _lowers_risk(before: Release, after: Release) -> bool:
    if risk.needs_approval(after.risk):
        return False
    return risk.rank(after.risk) < risk.rank(before.risk) or not after.rated <= before.rated


def narrowing_part(before: Release, after: Release) -> Release:
    """Apply only the part of a change that reduces exposure, which need not wait for approval."""
    if before.newest in after.live:  # the candidate, or else the stable version, stays live
        before = replace(before, limits=tightest(before.limits, after.limits_of(before.newest)))
    if before.step is None or after.step is None or after.candidate != before.candidate:
        return before
    if after.step.width < before.step.width:
        before = replace(without_plan(before), step=after.step)
    return replace(before, whitelist=before.whitelist & after.whitelist, groups=before.groups & after.groups)


def released_version(before: Release, after: Release) -> str:
    """The version that the change starts to roll out or takes to a wider step. Empty if none."""
    if after.stable != before.stable:
        return after.stable
    if after.step is None:
        return ""
    is_wider = before.step is None or after.step.width > before.step.width
    return after.candidate if is_wider or after.candidate != before.candidate else ""
