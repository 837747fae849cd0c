"""The demo's alert rules. Their history comes from checking them at past times, as the worker would have."""

from typing import Any

from skillops.accounts.audit import SERVER
from skillops.accounts.models import Project
from skillops.alerts import evaluation, rules
from skillops.alerts.models import Rule
from skillops.core.times import HOUR, MINUTE, to_us
from skillops.demo.story import Story, Window

# The shop is small, so the windows are long.
RULES: dict[str, dict[str, Any]] = {
    "A skill is failing": {
        "metric": "success_rate",
        "direction": "below",
        "threshold": "60%",
        "window_minutes": 360,
        "min_sample": 6,
    },
    "Search is slow": {
        "metric": "p95_ms",
        "direction": "above",
        "threshold": "3 s",
        "window_minutes": 360,
        "skill": "product_search",
    },
    "Daily spend": {
        "metric": "total_cost_usd",
        "direction": "above",
        "threshold": "$50",
        "window_minutes": 1440,
        "target": "all",
    },
    "The agent is silent": {
        "metric": "calls",
        "direction": "below",
        "threshold": 1,
        "window_minutes": 1440,
        "target": "all",
    },
}


def load(project: Project, story: Story) -> None:
    # An interrupted load may have left some behind.
    project.alerts.filter(name__in=RULES).delete()
    project.alert_rules.filter(name__in=RULES).delete()
    # Disabled at first, so that the worker does not check them while their history is being replayed.
    made = [
        rules.create(project=project, by=SERVER, name=name, enabled=False, allow_unseen=True, **rule)
        for name, rule in RULES.items()
    ]
    _replay(made[0], story.outage, until_us=to_us(story.gateway_timeouts.start))
    _replay(made[0], story.gateway_timeouts, until_us=to_us(story.whole.end))
    for rule in made:
        evaluation.check(rule, to_us(story.whole.end))
        rules.change(project=project, rule_id=rule.id, enabled=True, by=SERVER)


def _replay(rule: Rule, incident: Window, until_us: int) -> None:
    """Check a rule at intervals during an incident, and afterwards until its alerts have ended."""
    for at_us in range(to_us(incident.start), to_us(incident.end), 30 * MINUTE):
        evaluation.check(rule, at_us)
    for at_us in range(to_us(incident.end), until_us, 2 * HOUR):
        evaluation.check(rule, at_us)
        if not rule.alerts.filter(ended_us=None).exists():
            return
