"""What is firing, the rules, the history, and where messages go."""

from django.conf import settings
from django.db.models import Count, Q
from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.alerts import evaluation, outbox, rule_matching, thresholds
from skillops.alerts.models import Destination, Direction, Rule, Target, Topic, usual_direction
from skillops.core.errors import Unavailable
from skillops.telemetry.queries.indicators import INDICATORS

HISTORY_ROWS = 20
DELIVERY_ROWS = 10


@page("alerts")
def alerts(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.request.GET
    rules = project.alert_rules.annotate(firing=Count("alerts", filter=Q(alerts__ended_us=None))).order_by(
        "id"
    )
    edited: Rule | None = next((rule for rule in rules if str(rule.id) == query.get("rule")), None)
    if query.get("rule") == "new":
        skill = query.get("skill", "")
        target = Target.SKILL if skill else Target.EACH
        edited = Rule(
            metric="success_rate", direction=Direction.BELOW, threshold=0.95, skill=skill, target=target
        )
    destinations = list(project.destinations.all())
    place = next((one for one in destinations if str(one.id) == query.get("destination")), None)
    if query.get("destination") == "new":
        place = Destination(topics=Topic.values, language=ctx.request.LANGUAGE_CODE)
    deliveries = outbox.project_deliveries(project)
    failing = deliveries.exclude(error="")
    ended = project.alerts.exclude(ended_us=None).order_by("-ended_us", "-id")
    history, next_cursor = ctx.paged(ended, HISTORY_ROWS)
    return ctx.render(
        "alerts/page.html",
        rules=[(rule, evaluation.HINDRANCE_LABELS.get(rule.hindrance)) for rule in rules],
        edited=edited,
        threshold=edited and thresholds.to_text(edited.threshold, edited.indicator.unit),
        known=_known_names(ctx) if edited else {},
        indicators=[
            (one, thresholds.EXAMPLES[one.unit], usual_direction(one.name)) for one in INDICATORS.values()
        ],
        directions=Direction.choices,
        targets=Target.choices,
        history=history,
        next_cursor=next_cursor,
        destinations=destinations,
        unheard=not any(Topic.ALERTS in one.topics for one in destinations),
        place=place,
        topics=Topic.choices,
        languages=settings.LANGUAGES,
        failing=failing.count(),
        deliveries=[*failing[:DELIVERY_ROWS], *deliveries.filter(error="")[:DELIVERY_ROWS]],
    )


def _known_names(ctx: PageContext) -> dict[str, list[str]]:
    """Suggestions only: rules can be written while ClickHouse is down."""
    try:
        return rule_matching.known_names(ctx.project)
    except Unavailable:
        return {}
