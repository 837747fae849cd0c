from typing import Any

from django import template

from skillops.lifetime import retention

register = template.Library()


@register.simple_tag(takes_context=True)
def expired_before(context: dict[str, Any]) -> int:
    """The time before which the project's traces have expired, or 0."""
    return retention.earliest_us(context["visit"].project.id)
