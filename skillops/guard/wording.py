"""Why the guard says what it says."""

from django.utils.translation import gettext as _

from skillops.accounts.models import AuditEntry
from skillops.formatting import count, percent
from skillops.guard.judging import HEALTHY_USERS, Judgement
from skillops.guard.watches import Watch


def reason(watch: Watch, judgement: Judgement) -> str:
    return _say(judgement.cause, parts(watch, judgement))


def recorded(entry: AuditEntry) -> str:
    """An entry's reason. The guard's own is worded again, in the reader's language."""
    said = entry.details.get("guard", {}).get("said")
    return _say(said["cause"], said) if said else entry.reason


def _say(cause: str, parts: dict[str, object]) -> str:
    patterns = {
        "worse_than_stable": _(
            "Version %(version)s failed for %(rate)s of %(users)s users, "
            "and version %(stable)s for %(stable_rate)s of %(stable_users)s at the same time."
        ),
        "over_limit": _(
            "Version %(version)s failed for %(rate)s of %(users)s users, over its limit of %(limit)s."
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
        "stopped": _("Calls to version %(version)s have stopped."),
        "paused": _("The rollout is paused, or the skill is offline."),
        "few_users": _(
            "Users counted on version %(version)s, outside any shared outage: %(users)s. "
            "Calling it healthy takes %(needed)d."
        ),
        "suspect": _(
            "Version %(version)s has been failing more than it should, but that could still be chance."
        ),
        "outage": _(
            "Version %(version)s is failing in what looks like a shared outage, which is not held against it."
        ),
        "queue": _("The queue is behind or has parked batches, so some calls are missing."),
        "storage": _("The guard cannot read the calls just now."),
    }
    return patterns[cause] % parts


def parts(watch: Watch, judgement: Judgement) -> dict[str, object]:
    parts: dict[str, object] = {
        "cause": judgement.cause,
        "version": watch.rollout.version,
        "stable": watch.stable,
    }
    if window := judgement.window:
        alone = window.alone if judgement.cause != "worse_than_stable" else None
        own = alone.counted if alone else window.candidate
        parts |= {
            "users": count(own.users),
            "rate": percent(own.rate),
            "stable_users": count(window.stable.users),
            "stable_rate": percent(window.stable.rate),
            "limit": percent(alone.limit if alone else None),
            "needed": HEALTHY_USERS,
        }
    return parts
