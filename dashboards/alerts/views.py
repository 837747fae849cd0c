"""The Alerts page: firing alerts, rules, history and destinations."""

from django.conf import settings
from django.db.models import Count, Q
from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.alerts import evaluation, outbox, rule_matching, thresholds
from skillops.alerts.models import Destination, Direction, Rule, Target, Topic, usual_direction
from skillops.core.errors import Unavailable
from skillops.telemetry.queries.indicators import INDICATORS
from skillops.telemetry.spans import BUILT_IN_SERVER

HISTORY_ROWS = 20
DELIVERY_ROWS = 10


class AlertsPageQuery(serializers.Serializer):
    rule = Text("The id of the rule to edit, or `new`.")
    skill = Text("The skill that a new rule watches.")
    destination = Text("The id of the destination to edit, or `new`.")


@page("alerts")
def alerts(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.query(AlertsPageQuery)
    firing_count = Count("alerts", filter=Q(alerts__ended_us=None))
    rules = project.alert_rules.annotate(firing_count=firing_count).order_by("id")
    edited_rule: Rule | None = next((rule for rule in rules if str(rule.id) == query["rule"]), None)
    if query["rule"] == "new":
        skill = query["skill"]
        target = Target.SKILL if skill else Target.EACH
        edited_rule = Rule(
            metric="success_rate", direction=Direction.BELOW, threshold=0.95, skill=skill, target=target
        )
    destinations = list(project.destinations.all())
    edited_destination = {str(row.id): row for row in destinations}.get(query["destination"])
    if query["destination"] == "new":
        edited_destination = Destination(topics=Topic.values, language=ctx.request.LANGUAGE_CODE)
    deliveries = outbox.project_deliveries(project)
    undelivered = deliveries.exclude(error="")
    ended_alerts = project.alerts.exclude(ended_us=None).order_by("-ended_us", "-id")
    history_page, next_cursor = ctx.paged(ended_alerts, HISTORY_ROWS)
    known_names = _known_names(ctx) if edited_rule else {}
    return ctx.render(
        "alerts/page.html",
        rules=[(rule, evaluation.HINDRANCE_LABELS.get(rule.hindrance)) for rule in rules],
        edited_rule=edited_rule,
        threshold_text=edited_rule and thresholds.to_text(edited_rule.threshold, edited_rule.indicator.unit),
        known_names=known_names,
        has_built_in_tools=BUILT_IN_SERVER in known_names.get("server", ()),
        indicators=[
            (indicator, thresholds.EXAMPLES[indicator.unit], usual_direction(indicator.name))
            for indicator in INDICATORS.values()
        ],
        directions=Direction.choices,
        targets=Target.choices,
        ended_alerts=history_page,
        next_cursor=next_cursor,
        destinations=destinations,
        no_alert_destination=not any(Topic.ALERTS in destination.topics for destination in destinations),
        edited_destination=edited_destination,
        topics=Topic.choices,
        languages=settings.LANGUAGES,
        undelivered_count=undelivered.count(),
        deliveries=[*undelivered[:DELIVERY_ROWS], *deliveries.filter(error="")[:DELIVERY_ROWS]],
    )


def _known_names(ctx: PageContext) -> dict[str, list[str]]:
    """Names to suggest. Empty if ClickHouse is down, so that rules can still be edited."""
    try:
        return rule_matching.known_names(ctx.project)
    except Unavailable:
        return {}
