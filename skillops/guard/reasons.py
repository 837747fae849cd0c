"""Explains the guard's assessment in a sentence or two."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext as _

from skillops.accounts.models import AuditEntry
from skillops.core.formatting import count, dollars, duration, percent
from skillops.guard.analysis import MIN_FAILED_USERS, MIN_HEALTHY_USERS, Analysis, Assessment
from skillops.guard.watches import Watch
from skillops.guard.windows import Window


def reason(watch: Watch, analysis: Analysis) -> str:
    cause: str = analysis.cause  # the code that selects the sentence
    if cause == "routing_shift" and not analysis.proven_shift and watch.holds.open:
        return audit_reason(watch.holds.open)
    if cause == "suspect" and analysis.window and analysis.window.candidate.users < MIN_FAILED_USERS:
        cause = "suspect_few_users"  # more calls by the same users would prove nothing
    sentences = [_sentence(cause, placeholders(watch, analysis))]
    if analysis.assessment == Assessment.HEALTHY and analysis.window:
        sentences += _caveats(analysis.window)
        if analysis.lacks_users:
            sentences.append(_("Its routing is not checked, because calls carry no user id."))
            if watch.skill.release.advances_by_itself:
                sentences.append(_("So its plan does not advance by itself."))
    return " ".join(sentences)


def audit_reason(entry: AuditEntry) -> str:
    """An audit entry's reason. The guard's own reasons are rebuilt in the reader's language."""
    values = entry.details.get("guard", {}).get("said")  # the stored `placeholders` of the reason
    return _sentence(values["cause"], values) if values else entry.reason


def _sentence(cause: str, values: dict[str, Any]) -> str:
    if "statistic" in values:  # latency or cost is over its limit
        return _limit_sentence(cause, values)
    if cause == "routing_shift":
        return _shift_sentence(values)
    patterns = {
        "misroutes": _(
            "Reviewers confirmed %(misroutes)s mis-routes for %(users)s users who have version %(version)s, "
            "and %(stable_misroutes)s without it."
        ),
        "suspect_routing": _(
            "Users who have version %(version)s seem to call a different mix of skills, "
            "but that could still be chance."
        ),
        "worse_than_stable": _(
            "Version %(version)s failed for %(rate)s of %(users)s users, "
            "and version %(stable)s for %(stable_rate)s of %(stable_users)s at the same time."
        ),
        "over_limit": _(
            "Version %(version)s failed for %(rate)s of %(users)s users, over its limit of %(limit)s."
        ),
        "more_business_failures": _(
            "Counting business failures, version %(version)s failed for %(rate)s of %(users)s users, "
            "and version %(stable)s for %(stable_rate)s of %(stable_users)s at the same time."
        ),
        "over_business_limit": _(
            "Counting business failures, version %(version)s failed for %(rate)s of %(users)s users, "
            "over its limit of %(limit)s."
        ),
        "like_stable": _(
            "With %(users)s users counted, "
            "nothing shows version %(version)s failing more than version %(stable)s."
        ),
        "within_limit": _(
            "Version %(version)s failed for %(rate)s of %(users)s users, within its limit of %(limit)s."
        ),
        "no_version": _("Calls to this skill carry no version, so the guard cannot see version %(version)s."),
        "no_traffic": _("Version %(version)s has had no calls that the guard counts."),
        "no_production_traffic": _(
            "Version %(version)s has had no calls in production that the guard counts. "
            "Its calls in staging, dev, test and the like do not decide production."
        ),
        "stopped": _("Calls to version %(version)s have stopped."),
        "paused": _("The rollout is paused, or the skill is offline."),
        "few_users": _(
            "Users counted on version %(version)s, outside any shared outage: %(users)s. "
            "Calling it healthy takes %(needed)d."
        ),
        "suspect": _(
            "Version %(version)s has been failing more than it should, but that could still be chance."
        ),
        "suspect_few_users": _(
            "Version %(version)s is failing, but it has fewer than three users, so the fault may be theirs. "
            "The guard will not roll it back for them alone: check its errors."
        ),
        "suspect_business": _(
            "Version %(version)s has had more business failures than it should, "
            "but that could still be chance or have another cause."
        ),
        "mostly_failing": _(
            "Counting business failures, version %(version)s failed for %(rate)s of %(users)s users. "
            "Nothing proves that the version is to blame, so check its errors."
        ),
        "often_cancelled": _(
            "Calls to version %(version)s were cancelled for %(rate)s of its users. "
            "They are not failures, but check that it does not hang."
        ),
        "latency_unknown": _(
            "The latency limit of version %(version)s cannot be checked: "
            "only one of the two versions reports how long its calls take."
        ),
        "cost_unknown": _(
            "The cost limit of version %(version)s cannot be checked: "
            "only one of the two versions has a known cost. "
            "Report usage on both, and give every model a price."
        ),
        "outage": _(
            "Version %(version)s is failing in what looks like a shared outage, which is not held against it."
        ),
        "queue": _("The queue is behind or has parked batches, so some calls are missing."),
        "storage": _("The guard cannot read the calls just now."),
    }
    return patterns[cause] % values


def _shift_sentence(values: dict[str, Any]) -> str:
    if values["compared_with"] == "own_past":
        opening = _("Users who have version %(version)s call a different mix of skills than they did before.")
    else:
        opening = _("Users who have version %(version)s call a different mix of skills than other users.")
    gained = _("%(skill)s gained: %(share)s of their requests, against %(baseline)s.")
    lost = _("%(skill)s lost: %(share)s of their requests, against %(baseline)s.")
    moves = (
        (gained if move["gained"] else lost) % (move | {"skill": move["skill"] or _("“No skill”")})
        for move in values["moves"]
    )
    return " ".join([opening % values, *moves])


def _limit_sentence(cause: str, values: dict[str, Any]) -> str:
    patterns = {
        "p50": _("The median latency of version %(version)s is %(own)s."),
        "p95": _("The p95 latency of version %(version)s is %(own)s."),
        "mean": _("Version %(version)s costs %(own)s per call."),
    }
    if cause in ("too_slow", "too_costly"):
        comparison = _("That is over its limit of %(multiple)s times the %(other)s of version %(stable)s.")
    else:
        comparison = _(
            "That is over its limit of %(multiple)s times the %(other)s of version %(stable)s, "
            "but it could still be chance or have another cause."
        )
    return f"{patterns[values['statistic']] % values} {comparison % values}"


def _caveats(window: Window) -> Iterator[str]:
    """What an assessment of healthy does not cover."""
    if business_failed := window.candidate.business:
        rate = percent(business_failed / window.candidate.users)
        yield _("Besides, %(rate)s of its users met business failures.") % {"rate": rate}
    unchecked = {"latency": _("Its latency is not checked."), "cost": _("Its cost is not checked.")}
    for measure, check in window.checks.items():
        if check.status in ("off", "unknown", "no_baseline"):
            yield unchecked[measure]


def placeholders(watch: Watch, analysis: Analysis) -> dict[str, Any]:
    """The values for a reason's sentence. A rollback stores them, to show its reason in any language."""
    values: dict[str, Any] = {
        "cause": analysis.cause,
        "version": watch.rollout.version,
        # Without a window ClickHouse may be down, and no sentence then names the stable version.
        "stable": watch.compared_with if analysis.window else watch.stable,
    }
    window, failure_tests, check = analysis.window, analysis.failure_tests, analysis.check
    if window and failure_tests:  # the period that was assessed, and the tests of its failure rate
        is_concurrent = analysis.cause in ("worse_than_stable", "more_business_failures", "mostly_failing")
        limit_test = None if is_concurrent else failure_tests.limit_test
        tally = limit_test.counted if limit_test else failure_tests.candidate
        values |= {
            "users": count(tally.users),
            "rate": percent(tally.rate),
            "stable_users": count(failure_tests.stable.users),
            "stable_rate": percent(failure_tests.stable.rate),
            "limit": percent(limit_test.limit if limit_test else None),
            "needed": MIN_HEALTHY_USERS,
        }
    if window and analysis.cause == "often_cancelled":
        values["rate"] = percent(window.measures.cancelled / window.measures.users)
    if shift := analysis.proven_shift:
        values["compared_with"] = shift.compared_with
        values["moves"] = [
            {"skill": skill, "gained": change > 0, "share": percent(share), "baseline": percent(baseline)}
            for skill, share, baseline, change, *_error in sorted(shift.moves, key=lambda move: -move.change)
        ]
    if analysis.routing and analysis.cause == "misroutes":
        misroutes = analysis.routing.misroutes
        values["misroutes"], values["stable_misroutes"] = count(misroutes.candidate), count(misroutes.stable)
        values["users"] = count(misroutes.candidate_users)
    if check and check.status == "over":  # the check of latency or cost
        format_value = duration if check.measure == "latency" else dollars
        values |= {
            "statistic": check.statistic,
            "own": format_value(getattr(check.candidate, check.statistic)),  # the candidate's value
            "other": format_value(getattr(check.stable, check.statistic)),  # the stable version's value
            "multiple": f"{check.multiple:g}",
        }
    return values
