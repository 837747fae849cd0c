"""Candidate beside stable, as plain data for pages, the API and the audit log."""

from typing import Any

from skillops.core.times import to_datetime
from skillops.guard import queries
from skillops.guard.analysis import BUSINESS_CAUSES, SECONDARY_FACTOR, Analysis, needed_ratio
from skillops.guard.limits import LimitCheck
from skillops.guard.queries import LeftOut, Tally
from skillops.guard.watches import Watch
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

MAX_EXAMPLES = 5
METRICS = (
    *("calls", "success_rate", "success_rate_excluding_business", "system_error_rate"),
    *("fallback_rate", "p50_ms", "p95_ms", "cost_per_call_usd"),
)
COUNTS = (*metrics.HEADLINE_COUNTS, "failed_system")
EMPTY: dict[str, Any] = {
    **dict.fromkeys(("from", "to", "candidate", "stable", "failure_limit", "evidence", "evidence_needed")),
    **dict.fromkeys(("business_limit", "limits", "left_out", "examples_of")),
    "example_traces": [],
}


def build(watch: Watch, judgement: Analysis) -> dict[str, Any]:
    """Over the window that the verdict rests on."""
    window, weighed, check = judgement.window, judgement.weighed, judgement.check
    if window is None or weighed is None:
        return EMPTY
    scope, version = watch.scope(window.start_us, window.end_us), watch.rollout.version
    stats = {name: one for (name,), one in metrics.grouped(scope, ["version"], counts=COUNTS).items()}
    other = watch.compared_with
    stable = "" if window.bare_is_stable else other
    is_shown = bool(watch.stable or (other and stable in stats))
    faults, failures = window.faults.alone, window.failures.alone if window.failures else None
    stricter = SECONDARY_FACTOR if check or judgement.cause in BUSINESS_CAUSES else 1
    left_out = queries.left_out(scope)
    return {
        "from": to_datetime(window.start_us).isoformat(),
        "to": to_datetime(window.end_us).isoformat(),
        "candidate": _version_figures(version, stats.get(version, Stats()), window.candidate),
        "stable": _version_figures(other, stats.get(stable, Stats()), window.stable) if is_shown else None,
        "failure_limit": faults.limit if faults else None,
        "business_limit": failures.limit if failures else None,
        "limits": {measure: _limit_figures(one) for measure, one in window.checks.items()},
        "left_out": {
            "candidate": left_out.get(version, LeftOut())._asdict(),
            "stable": left_out.get(stable, LeftOut())._asdict() if is_shown else None,
            "no_version": 0 if window.bare_is_stable else stats.get("", Stats()).calls,
        },
        "evidence": float(f"{check.proof.ratio if check else weighed.ratio:.3g}"),
        "evidence_needed": round(stricter * needed_ratio(watch.trial, window.start_us)),
        **_examples(scope.replace(version=version), judgement),
    }


def _version_figures(version: str, stats: Stats, tally: Tally) -> dict[str, Any]:
    return {
        "version": version,
        "users": round(tally.users),
        "failed_users": round(tally.failed, 2),
        "business_failed_users": round(tally.business, 2),
        **{name: getattr(stats, name) for name in METRICS},
    }


def _limit_figures(check: LimitCheck) -> dict[str, Any]:
    return {
        "limit": check.multiple,
        "status": check.status,
        "statistic": check.statistic,
        "candidate": getattr(check.own, check.statistic, None),
        "stable": getattr(check.other, check.statistic, None),
        "stable_from_past": check.uses_past,
    }


def _examples(scope: Scope, judgement: Analysis) -> dict[str, Any]:
    check, kind, above = judgement.check, "faults", 0.0
    if check and check.status == "over":
        kind, above = check.measure, check.allowed(check.statistic)
    elif judgement.cause in BUSINESS_CAUSES:
        kind = "failures"
    elif judgement.cause == "often_cancelled":
        kind = "cancelled"
    return {"examples_of": kind, "example_traces": queries.example_traces(scope, kind, MAX_EXAMPLES, above)}
