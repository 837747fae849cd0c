"""The demo's alert rules. Their history comes from checking them at past times, as the worker would have."""

from functools import partial
from typing import Any

from skillops.accounts.audit import SERVER
from skillops.accounts.models import Project
from skillops.alerts import evaluation, rules
from skillops.alerts.models import Rule
from skillops.core.times import HOUR, MINUTE, to_us
from skillops.demo.story import Story, Window

# By name: the metric, the threshold, the window in hours and other fields. A small shop needs long windows.
RULES: dict[str, tuple[str, str, int, dict[str, Any]]] = {
    "A skill is failing": ("success_rate", "60%", 6, {"min_sample": 6}),
    "Search is slow": ("p95_ms", "3 s", 6, {"skill": "product_search"}),
    "Daily spend": ("total_cost_usd", "$50", 24, {"target": "all"}),
    "The agent is silent": ("calls", "1", 24, {"target": "all"}),
}


def load(project: Project, story: Story) -> None:
    # An interrupted load may have left rules and alerts behind.
    project.alerts.filter(name__in=RULES).delete()
    project.alert_rules.filter(name__in=RULES).delete()
    # The rules start disabled, so that the worker does not check them while their history is replayed.
    create = partial(rules.create, project=project, by=SERVER, enabled=False, allow_unseen=True)
    demo_rules = [
        create(name=name, metric=metric, threshold=threshold, window_minutes=60 * hours, **fields)
        for name, (metric, threshold, hours, fields) in RULES.items()
    ]
    failure_rule = demo_rules[0]
    _replay(failure_rule, story.outage, until_us=to_us(story.gateway_timeouts.start))
    _replay(failure_rule, story.gateway_timeouts, until_us=to_us(story.whole.end))
    for rule in demo_rules:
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
