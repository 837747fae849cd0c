"""Candidate beside stable, as plain data for pages, the API and the audit log."""

from typing import Any

from skillops.guard.judging import Judgement, needed_ratio
from skillops.guard.watches import Watch
from skillops.telemetry import metrics, outcomes
from skillops.telemetry.metrics import Stats
from skillops.telemetry.outcomes import Tally
from skillops.telemetry.times import to_datetime

EXAMPLES = 5
METRICS = (
    *("calls", "success_rate", "success_rate_excluding_business", "system_error_rate"),
    *("fallback_rate", "p50_ms", "p95_ms", "cost_per_call_usd"),
)
COUNTS = (*metrics.HEADLINE, "failed_system")
NONE: dict[str, Any] = {
    **dict.fromkeys(("from", "to", "candidate", "stable", "failure_limit", "evidence", "evidence_needed")),
    "example_traces": [],
}


def of(watch: Watch, judgement: Judgement) -> dict[str, Any]:
    """Over the window that the verdict rests on."""
    if (window := judgement.window) is None:
        return NONE
    scope, version = watch.scope(window.start_us, window.end_us), watch.rollout.version
    stats = {name: one for (name,), one in metrics.grouped(scope, ["version"], counts=COUNTS).items()}
    stable = stats.get("" if window.bare_is_stable else watch.stable, Stats())
    own = stats.get(version, Stats())
    return {
        "from": to_datetime(window.start_us).isoformat(),
        "to": to_datetime(window.end_us).isoformat(),
        "candidate": _side(version, own, window.candidate),
        "stable": _side(watch.stable, stable, window.stable) if watch.stable else None,
        "failure_limit": window.alone.limit if window.alone else None,
        "evidence": float(f"{window.ratio:.3g}"),
        "evidence_needed": round(needed_ratio(watch.trial, window.start_us)),
        "example_traces": outcomes.failed_traces(scope.but(version=version), EXAMPLES),
    }


def _side(version: str, stats: Stats, tally: Tally) -> dict[str, Any]:
    return {
        "version": version,
        "users": round(tally.users),
        "failed_users": round(tally.failed, 2),
        **{name: getattr(stats, name) for name in METRICS},
    }
