"""The text of an alert's messages, and the link to the page that shows its cause."""

from django.utils.functional import lazy
from django.utils.translation import gettext as _

from skillops.accounts import addresses
from skillops.alerts import outbox, thresholds
from skillops.alerts.models import WITHOUT_BUSINESS, Alert, Condition, Direction, Topic
from skillops.core import formatting, times
from skillops.core.times import MINUTE, SECOND


def describe(condition: Condition) -> str:
    if condition.direction == Direction.ABOVE:
        text = _("%(metric)s above %(threshold)s over %(window)s")
    else:
        text = _("%(metric)s below %(threshold)s over %(window)s")
    minutes = condition.window_minutes
    text %= {
        "metric": condition.indicator.label,
        "threshold": thresholds.to_text(condition.threshold, condition.indicator.unit),
        "window": _("%d min") % minutes if minutes % 60 else _("%d h") % (minutes // 60),
    }
    if condition.include_business and condition.metric in WITHOUT_BUSINESS:
        text = _("%s, business failures included") % text
    if condition.environment:
        text = _("%(rule)s, in %(environment)s") % {"rule": text, "environment": condition.environment}
    if condition.agent:
        text = _("%(rule)s, for the agent %(agent)s") % {"rule": text, "agent": condition.agent}
    if condition.server:
        text = _("%(rule)s, on the server %(server)s") % {"rule": text, "server": condition.server}
    if condition.hide_built_in:
        text = _("%s, without built-in tools") % text
    return text


def page_path(alert: Alert) -> str:
    """Return the path of the skill's page or the overview, from the alert's first window to its end."""

    def iso_time(us: int) -> str:
        return times.to_datetime(us - us % SECOND, alert.project.zone).isoformat()

    return addresses.page_path(
        alert.project,
        *(("skill", alert.skill) if alert.skill else ("overview",)),
        **{"from": iso_time(alert.started_us - alert.window_minutes * MINUTE)},
        to=alert.ended_us and iso_time(alert.ended_us + SECOND - 1),
        environment=alert.environment,
        agent=alert.agent,
        server=alert.server,
        hide_built_in="true" if alert.hide_built_in else None,
    )


def announce(alert: Alert) -> None:
    outbox.notify(
        alert.project,
        lazy(_title, str)(alert),
        lazy(_body, str)(alert),
        addresses.base_url() + page_path(alert),
        topic=Topic.ALERTS,
        tone="success" if alert.ended_us else "failure",
        thread=f"rule {alert.rule_id} {alert.skill}",
    )


def _title(alert: Alert) -> str:
    pattern = _("Recovered: %(rule)s (%(skill)s)") if alert.ended_us else _("Firing: %(rule)s (%(skill)s)")
    return pattern % {"rule": alert.name, "skill": alert.skill or _("all skills")}


def _body(alert: Alert) -> str:
    reading = _("%(metric)s was %(value)s at %(time)s. Sample: %(sample)s.") % {
        "metric": alert.indicator.label,
        "value": alert.indicator.format(alert.value),
        "time": times.to_datetime(alert.judged_us, alert.project.zone).strftime("%Y-%m-%d %H:%M %Z"),
        "sample": formatting.count(alert.sample),
    }
    return "\n".join([reading, _("Rule: %s") % describe(alert)])
