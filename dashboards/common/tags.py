"""Tags and filters that every template can use without loading them."""

from typing import Any

import msgspec
from django import template
from django.conf import settings
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from dashboards.common import labels
from skillops.accounts import projects
from skillops.api.rendering import encode
from skillops.core import formatting, times
from skillops.core.escaped_json import readable

register = template.Library()

register.filter(formatting.count)
register.filter(formatting.compact)
register.filter(formatting.percent)
register.filter(formatting.duration)
register.filter(formatting.dollars)
register.filter(formatting.size)
register.filter(readable)  # decodes the \u escapes in JSON


@register.simple_tag(takes_context=True)
def link(context: dict[str, Any], route: str, *ids: object, **query: object) -> str:
    """`{% link 'trace' id span=span_id %}`: the path of one of the project's pages, by route name."""
    return context["ctx"].link(route, *ids, **query)


@register.simple_tag(takes_context=True)
def scoped(context: dict[str, Any], route: str, *ids: object, **query: object) -> str:
    """Like `link`, but keeps the current period and filters."""
    return context["ctx"].scoped(route, *ids, **query)


@register.simple_tag(takes_context=True)
def api(context: dict[str, Any], route: str, *ids: object, **query: object) -> str:
    """The path of an API route, for a form's `data-api` or a download."""
    return context["ctx"].api(route, *ids, **query)


@register.simple_tag
def chart(figure: dict[str, Any], description: str, height: int = 260) -> SafeString:
    return format_html(
        '<div class="chart" role="img" aria-label="{}" style="height:{}px" data-figure="{}"></div>',
        description,
        height,
        encode(figure).decode(),
    )


@register.filter
def when(moment: Any, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format a datetime, or microseconds since the epoch, in the project's time zone."""
    if not moment:
        return formatting.UNKNOWN
    local_time = timezone.localtime(times.to_datetime(moment) if isinstance(moment, int) else moment)
    return local_time.strftime(pattern)


@register.filter
def minute(moment: Any) -> str:
    """Like `when`, without the seconds."""
    return when(moment, "%Y-%m-%d %H:%M")


@register.filter
def pretty(stored_json: str, indent: int = 2) -> str:
    """Show a JSON string as plain text, and other JSON indented if it is long. Numbers are not rounded."""
    stored_json = readable(stored_json)
    if stored_json.startswith('"'):
        return msgspec.json.decode(stored_json, type=str)
    indent = indent if len(stored_json) > 70 else 0
    return msgspec.json.format(stored_json, indent=indent) if stored_json else ""


@register.filter
def brief(text: str, length: int = 120) -> str:
    """Shorten text to `length` characters."""
    text = readable(str(text))
    return text if len(text) <= length else text[:length] + "…"


@register.filter
def label(value: str, group: str) -> object:
    """The translated label of a stored value: `{{ call.status|label:"status" }}`."""
    return labels.BY_GROUP[group].get(value, value)


@register.simple_tag
def sign_in_methods() -> dict[str, object]:
    """Whether passwords are allowed, and the name of the single sign-on provider ("" if there is none)."""
    provider = settings.OIDC_LABEL if settings.OIDC_ISSUER else ""
    return {"password": settings.PASSWORD_SIGN_IN, "provider": provider}


@register.simple_tag(takes_context=True)
def expired_before(context: dict[str, Any]) -> int:
    """The time before which the project's traces have expired, or 0."""
    return projects.expired_before_us(context["ctx"].project.id)
