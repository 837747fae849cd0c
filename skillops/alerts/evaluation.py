"""Checks alert rules against the metrics. Without enough data, an alert neither fires nor recovers."""

import logging
from typing import NamedTuple

from django.db import transaction
from django.utils.translation import gettext_lazy as _

from skillops.alerts import messages, rule_matching
from skillops.alerts.models import Alert, Condition, Direction, Ending, Rule, Target
from skillops.core import times
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.core.times import DAY, HOUR, MINUTE, SECOND
from skillops.storage import queue
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

logger = logging.getLogger(__name__)

CHECK_INTERVAL_US = 30 * SECOND
# A window, the period that a check judges, ends this long ago: exporters send the latest spans late.
GRACE_US = 30 * SECOND
# A rule such as "each skill's calls below N" watches the skills that were called within this time.
EXPECTED_SKILLS_LOOKBACK_US = 7 * DAY
# An alert ends after this long with too few calls to judge. Otherwise a retired skill's alert would stay.
MAX_UNJUDGED_US = 7 * DAY
# The units of the metrics that are sums, which missing spans can only lower.
SUMMED_UNITS = ("count", "usd")
# The values of `Rule.hindrance`: why a rule's last check could not judge it.
HINDRANCE_LABELS = {
    "sample": _("Too few calls to judge"),
    "unseen": _("No matching call yet"),
    "queue": _("The queue is behind"),
    "storage": _("Cannot read the metrics"),
}


class Reading(NamedTuple):
    """A metric's value in one window, and its sample size."""

    value: float
    sample: int


def check_due() -> None:
    rules = Rule.objects.filter(enabled=True, checked_us__lte=times.now_us() - GRACE_US - CHECK_INTERVAL_US)
    for rule in rules.select_related("project").order_by("checked_us"):
        # One rule's failure, such as a query that is too large, must not silence the others.
        try:
            check(rule, times.now_us() - GRACE_US)
        except Exception as error:
            Rule.objects.filter(id=rule.id).update(hindrance="storage")
            if rule.hindrance != "storage":
                is_bug = not isinstance(error, Unavailable | InvalidRequest)
                logger.warning("Alert rule %d cannot be checked: %s", rule.id, error, exc_info=is_bug)


def check(rule: Rule, at_us: int) -> None:
    """Judge the window that ends at `at_us`, and record and announce what changed."""
    start_us = at_us - rule.window_minutes * MINUTE
    # Check the queue first. In the other order, a batch stored between the two would be missed by both.
    has_all_spans = _is_complete(rule.project_id, start_us, at_us)
    readings = _read(rule, rule.scope(rule.project_id, start_us, at_us))
    if not has_all_spans:
        # While spans are missing, no alert recovers, and none fires if the missing spans could explain it.
        could_be_undercount = rule.direction == Direction.BELOW and rule.indicator.unit in SUMMED_UNITS
        readings = {
            skill: r for skill, r in readings.items() if rule.is_met_by(r.value) and not could_be_undercount
        }
    hindrance = "queue" if not has_all_spans else "" if readings else "sample"
    if has_all_spans and _never_matched(rule, readings, at_us):
        hindrance = "unseen"
    with transaction.atomic():
        # Matches nothing if the rule was edited meanwhile, or another worker judged this window or a later
        # one. Otherwise the update locks the rule's row, so that one worker at a time runs the rest.
        unchanged_rule = Rule.objects.filter(id=rule.id, revision=rule.revision, checked_us__lt=at_us)
        if unchanged_rule.update(checked_us=at_us, hindrance=hindrance):
            _update_alerts(rule, readings, at_us)
            if has_all_spans:
                stale_alerts = rule.alerts.filter(ended_us=None, judged_us__lte=at_us - MAX_UNJUDGED_US)
                stale_alerts.update(ended_us=at_us, ending=Ending.TOO_FEW_CALLS)


def _never_matched(rule: Rule, readings: dict[str, Reading], at_us: int) -> bool:
    """Whether no call has ever matched the rule, which suggests a wrong name and not just a quiet skill."""
    # `has_matched` reads all history, so a quiet rule that has matched before calls it only once an hour.
    matched_before = rule.hindrance in ("", "sample") and rule.checked_us // HOUR == at_us // HOUR
    if matched_before or any(reading.sample for reading in readings.values()):
        return False
    return not rule_matching.has_matched(rule)


def _is_complete(project_id: int, start_us: int, end_us: int) -> bool:
    """Whether no queued or parked batch may hold spans of this window."""
    backlog = queue.get().backlog(project_id)
    if backlog.oldest_pending_us is not None and backlog.oldest_pending_us < end_us:
        return False
    parked = queue.get().parked(project_id) if backlog.parked else []
    return not any(batch.accepted_us >= start_us for batch in parked)


def _read(rule: Rule, scope: Scope) -> dict[str, Reading]:
    """Return a reading for each skill with enough calls to judge. The key "" is all skills together."""
    counts_calls = rule.metric == "calls"  # then zero calls is a value, and not too small a sample
    if rule.target != Target.EACH:
        by_skill = {rule.skill: metrics.total(scope)}
    else:
        by_skill = metrics.by_skill(scope)
        if counts_calls:
            by_skill = {name: by_skill.get(name, Stats()) for name in _expected_skills(rule, scope, by_skill)}
    indicator = rule.indicator
    return {
        skill: Reading(value, indicator.sample_size(stats))
        for skill, stats in by_skill.items()
        if (value := indicator.value_in(stats)) is not None
        and (counts_calls or indicator.sample_size(stats) >= rule.min_sample)
    }


def _expected_skills(rule: Rule, scope: Scope, by_skill: dict[str, Stats]) -> set[str]:
    """Return the skills whose calls to count, including skills that stopped and are not in `by_skill`."""
    firing_skills = set(rule.alerts.filter(ended_us=None).values_list("skill", flat=True))
    if rule.direction == Direction.ABOVE:
        return firing_skills | set(by_skill)
    lookback = scope.replace(start_us=scope.start_us - EXPECTED_SKILLS_LOOKBACK_US, end_us=scope.start_us)
    earlier_calls = metrics.calls_by(lookback, "skill")
    return firing_skills | {skill for skill, calls in earlier_calls.items() if calls >= rule.min_sample}


def _update_alerts(rule: Rule, readings: dict[str, Reading], at_us: int) -> None:
    """Open, update or end each skill's alert, and announce those that started or recovered."""
    open_alerts = {alert.skill: alert for alert in rule.alerts.filter(ended_us=None)}
    condition = {field.name: getattr(rule, field.name) for field in Condition._meta.fields}
    for skill, reading in sorted(readings.items()):
        is_met, alert = rule.is_met_by(reading.value), open_alerts.get(skill)
        if alert is None and not is_met:
            continue
        starts_or_ends = alert is None or not is_met
        if alert is None:
            alert = Alert(project=rule.project, rule=rule, **condition | {"skill": skill})
            alert.started_us, alert.first_value = at_us, reading.value
        alert.judged_us, alert.value, alert.sample = at_us, reading.value, reading.sample
        if not is_met:
            alert.ended_us, alert.ending = at_us, Ending.RECOVERED
        alert.save()
        if starts_or_ends:
            messages.announce(alert)
