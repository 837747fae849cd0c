"""Words and badges of the rollout pages."""

from datetime import datetime

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from skillops.core import formatting
from skillops.guard import reasons
from skillops.guard.analysis import Assessment
from skillops.rollouts import summaries
from skillops.rollouts.approvals import briefings, change_requests
from skillops.rollouts.enforcement import Status
from skillops.rollouts.models import Change, Event

register = template.Library()
register.filter("request_in_words", summaries.request)
register.filter("event_in_words", summaries.event)
register.filter("mention", summaries.mention)
register.filter("limits_in_words", summaries.limits)
register.filter("reason_of", reasons.audit_reason)

TONES: dict[str, str] = {
    Assessment.HEALTHY: "good",
    Assessment.WORSE: "bad",
    Assessment.UNGUARDED: "warn",
    Status.ENFORCED: "good",
    Status.BEHIND: "warn",
    Status.NOT_ENFORCED: "bad",
}


@register.filter
def advice(change: Change) -> list[str]:
    return [*change_requests.notices(change), *briefings.advice(change)]


@register.filter
def new_limits(event: Event) -> str:
    return summaries.new_limits(*event.releases)


@register.filter
def toned(state: Assessment | Status) -> SafeString:
    return format_html('<span class="badge {}">{}</span>', TONES.get(state, ""), state.label)


@register.filter
def plain(number: float) -> str:
    """10, not 10.0."""
    return f"{number or 0:g}"


@register.filter
def multiple(limit: float | None) -> str:
    """As a form holds it: empty for no limit, and never rounded, so sending it back changes nothing."""
    return "" if limit is None else str(limit).removesuffix(".0")


@register.filter
def moment(text: str) -> datetime:
    return datetime.fromisoformat(text)


@register.filter
def stay(ms: float) -> str:
    return formatting.duration(ms) if ms >= 120_000 else f"{ms / 1000:.0f} s"
