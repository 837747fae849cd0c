"""Why the guard says what it says."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext as _

from skillops.accounts.models import AuditEntry
from skillops.core.formatting import count, dollars, duration, percent
from skillops.guard.analysis import MIN_FAILED_USERS, MIN_HEALTHY_USERS, Analysis, Assessment, CheckedWindow
from skillops.guard.watches import Watch


def reason(watch: Watch, judgement: Analysis) -> str:
    cause: str = judgement.cause
    if cause == "suspect" and judgement.window and judgement.window.candidate.users < MIN_FAILED_USERS:
        cause = "suspect_few_users"  # no number of further calls by them would settle it
    sentences = [_sentence(cause, placeholders(watch, judgement))]
    if judgement.assessment == Assessment.HEALTHY and judgement.window:
        sentences += _caveats(judgement.window)
    return " ".join(sentences)


def audit_reason(entry: AuditEntry) -> str:
    """An entry's reason. The guard's own is worded again, in the reader's language."""
    said = entry.details.get("guard", {}).get("said")
    return _sentence(said["cause"], said) if said else entry.reason


def _sentence(cause: str, parts: dict[str, Any]) -> str:
    if "statistic" in parts:
        return _limit_sentence(cause, parts)
    patterns = {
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
    return patterns[cause] % parts


def _limit_sentence(cause: str, parts: dict[str, Any]) -> str:
    patterns = {
        "p50": _("The median latency of version %(version)s is %(own)s."),
        "p95": _("The p95 latency of version %(version)s is %(own)s."),
        "mean": _("Version %(version)s costs %(own)s per call."),
    }
    if cause in ("too_slow", "too_costly"):
        finding = _("That is over its limit of %(multiple)s times the %(other)s of version %(stable)s.")
    else:
        finding = _(
            "That is over its limit of %(multiple)s times the %(other)s of version %(stable)s, "
            "but it could still be chance or have another cause."
        )
    return f"{patterns[parts['statistic']] % parts} {finding % parts}"


def _caveats(window: CheckedWindow) -> Iterator[str]:
    """What a healthy verdict does not cover."""
    if own := window.candidate.business:
        yield _("Besides, %(rate)s of its users met business failures.") % {
            "rate": percent(own / window.candidate.users)
        }
    unchecked = {"latency": _("Its latency is not checked."), "cost": _("Its cost is not checked.")}
    yield from (
        unchecked[name]
        for name, check in window.checks.items()
        if check.status in ("off", "unknown", "no_baseline")
    )


def placeholders(watch: Watch, judgement: Analysis) -> dict[str, Any]:
    """Stored with a rollback, so that its reason can be worded in any language."""
    parts: dict[str, Any] = {
        "cause": judgement.cause,
        "version": watch.rollout.version,
        # Without a window ClickHouse may be down, and no sentence names the other version.
        "stable": watch.compared_with if judgement.window else watch.stable,
    }
    window, weighed, check = judgement.window, judgement.weighed, judgement.check
    if window and weighed:
        is_beside = judgement.cause in ("worse_than_stable", "more_business_failures", "mostly_failing")
        alone = None if is_beside else weighed.alone
        own = alone.counted if alone else weighed.candidate
        parts |= {
            "users": count(own.users),
            "rate": percent(own.rate),
            "stable_users": count(weighed.stable.users),
            "stable_rate": percent(weighed.stable.rate),
            "limit": percent(alone.limit if alone else None),
            "needed": MIN_HEALTHY_USERS,
        }
    if window and judgement.cause == "often_cancelled":
        parts["rate"] = percent(window.profile.cancelled / window.profile.users)
    if check and check.status == "over":
        show = duration if check.measure == "latency" else dollars
        parts |= {
            "statistic": check.statistic,
            "own": show(getattr(check.own, check.statistic)),
            "other": show(getattr(check.other, check.statistic)),
            "multiple": f"{check.multiple:g}",
        }
    return parts
