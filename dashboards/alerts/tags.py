"""Template tags for alerts, so that any page can include alerts/firing.html without passing it data."""

from django import template

from skillops.accounts.models import Project
from skillops.alerts import messages
from skillops.alerts.models import Alert

register = template.Library()
register.filter("condition", messages.describe)  # a rule's or alert's condition, in words
register.filter("alert_path", messages.page_path)


@register.simple_tag
def firing_alerts(project: Project) -> list[Alert]:
    return list(project.alerts.filter(ended_us=None).select_related("rule"))


@register.filter
def format_value(alert: Alert, value: float) -> str:
    return alert.indicator.format(value)


@register.filter
def duration_ms(alert: Alert) -> float | None:
    return alert.ended_us and (alert.ended_us - alert.started_us) / 1000
