"""Tags and filters that every template has."""

from typing import Any

import msgspec
from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from dashboards.common import labels
from skillops.accounts import projects
from skillops.api.rendering import encode
from skillops.core import formatting, times
from skillops.core.escaped_json import readable

register = template.Library()

for show in (formatting.count, formatting.compact, formatting.percent):
    register.filter(show)
for show in (formatting.duration, formatting.dollars, formatting.size):
    register.filter(show)
register.filter(readable)


@register.simple_tag(takes_context=True)
def link(context: dict[str, Any], route: str, *ids: object, **query: object) -> str:
    return context["ctx"].link(route, *ids, **query)


@register.simple_tag(takes_context=True)
def scoped(context: dict[str, Any], route: str, *ids: object, **query: object) -> str:
    return context["ctx"].scoped(route, *ids, **query)


@register.simple_tag(takes_context=True)
def api(context: dict[str, Any], route: str, *ids: object, **query: object) -> str:
    return context["ctx"].api(route, *ids, **query)


@register.simple_tag
def chart(figure: dict[str, Any], label: str, height: int = 260) -> SafeString:
    return format_html(
        '<div class="chart" role="img" aria-label="{}" style="height:{}px" data-figure="{}"></div>',
        label,
        height,
        encode(figure).decode(),
    )


@register.filter
def when(moment: Any, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """A datetime, or microseconds, in the project's time zone."""
    if not moment:
        return formatting.UNKNOWN
    return timezone.localtime(times.to_datetime(moment) if isinstance(moment, int) else moment).strftime(
        pattern
    )


@register.filter
def minute(moment: Any) -> str:
    return when(moment, "%Y-%m-%d %H:%M")


@register.filter
def pretty(stored: str) -> str:
    """Stored JSON for reading: a string as its text, anything else indented, with its digits as sent."""
    stored = readable(stored)
    if stored.startswith('"'):
        return msgspec.json.decode(stored, type=str)
    return msgspec.json.format(stored, indent=2 if len(stored) > 70 else 0) if stored else ""


@register.filter
def brief(text: str, length: int = 120) -> str:
    text = readable(str(text))
    return text if len(text) <= length else text[:length] + "…"


@register.filter
def word(value: str, vocabulary: str) -> object:
    """A stored value in the reader's language: `{{ call.status|word:"status" }}`."""
    return labels.VOCABULARIES[vocabulary].get(value, value)


@register.simple_tag(takes_context=True)
def expired_before(context: dict[str, Any]) -> int:
    """The time before which the project's traces have expired, or 0."""
    return projects.expired_before_us(context["ctx"].project.id)
