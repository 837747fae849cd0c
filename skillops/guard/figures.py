"""The candidate's and the stable version's figures, as plain data for pages, the API and the audit log."""

from typing import Any

from skillops.core.times import to_datetime
from skillops.guard import queries
from skillops.guard.analysis import BUSINESS_CAUSES, SECONDARY_FACTOR, Analysis, needed_ratio
from skillops.guard.queries import LeftOut, Tally
from skillops.guard.routing.results import Move
from skillops.guard.watches import Watch
from skillops.guard.windows import LimitCheck
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

MAX_EXAMPLES = 5
METRICS = (
    *("calls", "success_rate", "success_rate_excluding_business", "system_error_rate"),
    *("fallback_rate", "p50_ms", "p95_ms", "cost_per_call_usd"),
)
COUNTS = (*metrics.HEADLINE_COUNTS, "failed_system")
EMPTY: dict[str, Any] = {  # the figures when there is no window to show
    **dict.fromkeys(("from", "to", "candidate", "stable", "failure_limit", "evidence", "evidence_needed")),
    **dict.fromkeys(("business_limit", "limits", "left_out", "examples_of", "routing")),
    "example_traces": [],
}


def build(watch: Watch, analysis: Analysis) -> dict[str, Any]:
    """The figures of a watched rollout, over the period (`window`) that its assessment rests on."""
    window, failure_tests, check = analysis.window, analysis.failure_tests, analysis.check
    if window is None or failure_tests is None:
        return EMPTY | {"routing": routing(watch, analysis)}
    scope, version = watch.scope(window.start_us, window.end_us), watch.rollout.version
    stats = {name: totals for (name,), totals in metrics.grouped(scope, ["version"], counts=COUNTS).items()}
    stable_name = watch.compared_with
    stable_key = "" if window.unversioned_is_stable else stable_name  # "" keys the calls with no version
    has_stable = bool(watch.stable or (stable_name and stable_key in stats))
    stable_figures = _version_figures(stable_name, stats.get(stable_key, Stats()), window.stable)
    fault_test = window.faults.limit_test  # against a fixed rate, if the stable version has too few calls
    with_business_test = window.failures.limit_test if window.failures else None
    ratio_factor = SECONDARY_FACTOR if check or analysis.cause in BUSINESS_CAUSES else 1
    left_out = queries.left_out(scope)  # the calls that the guard does not count
    return {
        "from": to_datetime(window.start_us).isoformat(),
        "to": to_datetime(window.end_us).isoformat(),
        "candidate": _version_figures(version, stats.get(version, Stats()), window.candidate),
        "stable": stable_figures if has_stable else None,
        # These are the API's names. The first limits faults; the second, all failures, business ones too.
        "failure_limit": fault_test.limit if fault_test else None,
        "business_limit": with_business_test.limit if with_business_test else None,
        "limits": {measure: _limit_figures(limit) for measure, limit in window.checks.items()},
        "left_out": {
            "candidate": left_out.get(version, LeftOut())._asdict(),
            "stable": left_out.get(stable_key, LeftOut())._asdict() if has_stable else None,
            "no_version": 0 if window.unversioned_is_stable else stats.get("", Stats()).calls,
        },
        "evidence": float(f"{check.proof.ratio if check else failure_tests.ratio:.3g}"),  # a likelihood ratio
        "evidence_needed": round(ratio_factor * needed_ratio(watch.trial, window.start_us)),
        "routing": routing(watch, analysis),
        **_examples(scope.replace(version=version), analysis),
    }


def routing(watch: Watch, analysis: Analysis) -> dict[str, Any] | None:
    """The mix of skills and the confirmed mis-routes. An open hold keeps its figures if no newer prove it."""
    figures: dict[str, Any] = {}
    if analysis.routing:
        (status, shift, needed), misroutes = analysis.routing.mix, analysis.routing.misroutes
        moves = shift.moves if shift else ()
        figures = {
            "status": status,
            **{name: getattr(shift, name, None) for name in ("compared_with", "users", "baseline_users")},
            "gained": [_move_figures(move) for move in moves if move.change > 0],
            "lost": [_move_figures(move) for move in moves if move.change < 0],
            "evidence": float(f"{shift.ratio:.3g}") if shift else None,
            "evidence_needed": round(needed) if shift else None,
        }
    if watch.holds.open and not analysis.proven_shift:
        figures = dict(watch.holds.open.details["guard"]["routing"])
    if analysis.routing:
        figures["misroutes"] = {"candidate": misroutes.candidate, "stable": misroutes.stable}
        figures["accepted"] = [
            {"by": entry.actor, "at": entry.at.isoformat()} for entry in watch.holds.acceptances
        ]
    return figures or None


def _move_figures(move: Move) -> dict[str, Any]:
    return {"skill": move.skill or None, "share": move.share, "baseline_share": move.baseline}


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
        "candidate": getattr(check.candidate, check.statistic, None),
        "stable": getattr(check.stable, check.statistic, None),
        "stable_from_past": check.uses_past,
    }


def _examples(scope: Scope, analysis: Analysis) -> dict[str, Any]:
    if analysis.routing and analysis.cause == "misroutes":
        return {"examples_of": "misroutes", "example_traces": [*analysis.routing.misroutes.example_traces]}
    check, kind, above = analysis.check, "faults", 0.0
    if check and check.status == "over":
        kind, above = check.measure, check.allowed(check.statistic)
    elif analysis.cause in BUSINESS_CAUSES:
        kind = "failures"
    elif analysis.cause == "often_cancelled":
        kind = "cancelled"
    return {"examples_of": kind, "example_traces": queries.example_traces(scope, kind, MAX_EXAMPLES, above)}
