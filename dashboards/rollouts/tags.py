"""Template filters for rollouts, change requests and lists of user ids."""

import heapq
from collections.abc import Collection

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from skillops.core import formatting
from skillops.guard.analysis import Assessment
from skillops.rollouts import summaries
from skillops.rollouts.enforcement import Status
from skillops.rollouts.models import Event

register = template.Library()
register.filter("describe_request", summaries.request)  # a title that says what the request asks for
register.filter("describe_event", summaries.event)
register.filter("describe_limits", summaries.limits)
register.filter("describe_minimums", summaries.minimums)
register.filter("mention_request", summaries.mention)  # a phrase that names the request inside a sentence

MAX_IDS_SHOWN = 100
BADGE_CLASSES: dict[str, str] = {
    Assessment.HEALTHY: "good",
    Assessment.WORSE: "bad",
    Assessment.NEEDS_REVIEW: "warn",
    Assessment.UNGUARDED: "warn",
    Status.ENFORCED: "good",
    Status.DISOBEYED: "bad",
    Status.BEHIND: "warn",
    Status.NOT_ENFORCED: "bad",
}


@register.filter
def describe_new_limits(event: Event) -> str:
    return summaries.new_limits(*event.releases)  # the release before and after the event


@register.filter
def status_badge(status: Assessment | Status) -> SafeString:
    return format_html('<span class="badge {}">{}</span>', BADGE_CLASSES.get(status, ""), status.label)


@register.filter
def first_ids(ids: Collection[str]) -> dict[str, object]:
    """The ids to show, and how many more there are. A list may hold 100,000, too many for a page."""
    return {"ids": heapq.nsmallest(MAX_IDS_SHOWN, ids), "omitted_count": max(0, len(ids) - MAX_IDS_SHOWN)}


@register.filter
def short_number(number: float) -> str:
    """Format a number without trailing zeros: 10, not 10.0."""
    return f"{number or 0:g}"


@register.filter
def limit_input(limit: float | None) -> str:
    """A guard limit as a form field's value: not rounded, so that an untouched form keeps the limit."""
    return "" if limit is None else str(limit).removesuffix(".0")


@register.filter
def time_spent(ms: float) -> str:
    return formatting.duration(ms) if ms >= 120_000 else f"{ms / 1000:.0f} s"
