"""Words and badges of the rollout pages."""

from datetime import datetime

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from skillops.core import formatting
from skillops.guard import wording as guard_wording
from skillops.guard.judging import Verdict
from skillops.rollouts import changes, reviews, wording
from skillops.rollouts.enforcement import Status
from skillops.rollouts.models import Change, Event

register = template.Library()
register.filter("request_in_words", wording.request)
register.filter("event_in_words", wording.event)
register.filter("mention", wording.mention)
register.filter("limits_in_words", wording.limits)
register.filter("reason_of", guard_wording.recorded)

TONES: dict[str, str] = {
    Verdict.HEALTHY: "good",
    Verdict.WORSE: "bad",
    Verdict.UNGUARDED: "warn",
    Status.ENFORCED: "good",
    Status.BEHIND: "warn",
    Status.NOT_ENFORCED: "bad",
}


@register.filter
def advice(change: Change) -> list[str]:
    return [*changes.advice(change), *reviews.advice(change)]


@register.filter
def new_limits(event: Event) -> str:
    return wording.new_limits(*event.releases)


@register.filter
def toned(state: Verdict | Status) -> SafeString:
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
