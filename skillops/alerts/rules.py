"""Creating, changing and removing alert rules."""

from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.alerts import rule_matching, thresholds
from skillops.alerts.models import NAME_FIELDS, AlertAudit, Direction, Ending, Rule, Target, usual_direction
from skillops.core import times
from skillops.core.errors import InvalidRequest, NotFound
from skillops.telemetry.queries.indicators import INDICATORS

MAX_RULES = 200
# Changing any of these ends the rule's open alerts, since they fired under the old condition.
CONDITION_FIELDS = (
    *("metric", "direction", "threshold", "window_minutes"),
    *("target", *NAME_FIELDS, "hide_built_in", "min_sample", "include_business"),
)
AUDITED_FIELDS = ("name", *CONDITION_FIELDS, "enabled")


def create(*, project: Project, by: audit.By, allow_unseen: bool = False, **fields: Any) -> Rule:
    """Create a rule. `allow_unseen` skips the check for a misspelt name."""
    rule = Rule(project=project)
    if not allow_unseen:
        _check_names(rule, fields)
    with transaction.atomic():
        if project.alert_rules.count() >= MAX_RULES:
            message = _("A project has at most %d rules. One rule can watch each skill.")
            raise InvalidRequest(message % MAX_RULES)
        if fields.get("metric") in INDICATORS:
            rule.direction = usual_direction(fields["metric"])
        _set_and_validate(rule, fields)
        rule.save()
        _audit(rule, AlertAudit.ALERT_RULE_CREATED, by, audit.snapshot(rule, AUDITED_FIELDS))
    return rule


def change(
    *, project: Project, rule_id: int, by: audit.By, allow_unseen: bool = False, **fields: Any
) -> Rule:
    if not allow_unseen:
        _check_names(find(project, rule_id), fields)
    with transaction.atomic():
        rule = find(project, rule_id, lock=True)
        old_values = audit.snapshot(rule, AUDITED_FIELDS)
        if (metric := fields.get("metric", rule.metric)) != rule.metric and metric in INDICATORS:
            _prepare_for_metric(rule, metric, fields)
        _set_and_validate(rule, fields)
        changes = audit.changes(old_values, audit.snapshot(rule, AUDITED_FIELDS))
        if not rule.enabled or changes.keys() & CONDITION_FIELDS:
            _end_alerts(rule, Ending.CHANGED if rule.enabled else Ending.SWITCHED_OFF)
            rule.checked_us, rule.hindrance = 0, ""  # forget the last check, and why it could not judge
        rule.revision += 1  # discards any check that is under way
        rule.save()
        if changes:
            _audit(rule, AlertAudit.ALERT_RULE_CHANGED, by, {"name": rule.name, **changes})
    return rule


def _check_names(rule: Rule, fields: dict[str, Any]) -> None:
    """Call this outside a transaction, which would hold SQLite's write lock during a ClickHouse query."""
    names: dict[str, str] = {field: fields[field] for field in NAME_FIELDS if field in fields}
    changed_names = {field: value for field, value in names.items() if value != getattr(rule, field)}
    rule_matching.refuse_misspellings(rule.project, changed_names)


def _prepare_for_metric(rule: Rule, metric: str, fields: dict[str, Any]) -> None:
    """For a change of metric, require a new threshold if the unit or the direction changes too."""
    if "threshold" not in fields and INDICATORS[metric].unit != rule.indicator.unit:
        message = _("This metric has another unit, so it needs a new threshold.")
        raise InvalidRequest(message, field="threshold")
    # Too many calls can be as bad as too few, so a change to `calls` keeps the rule's direction.
    if "direction" not in fields and metric != "calls" and usual_direction(metric) != rule.direction:
        if "threshold" not in fields:
            message = _("This metric fires in the other direction, so it needs a new threshold.")
            raise InvalidRequest(message, field="threshold")
        rule.direction = usual_direction(metric)


@transaction.atomic
def remove(*, project: Project, rule_id: int, by: audit.By) -> None:
    rule = find(project, rule_id, lock=True)
    _end_alerts(rule, Ending.DELETED)
    _audit(rule, AlertAudit.ALERT_RULE_REMOVED, by, audit.snapshot(rule, AUDITED_FIELDS))
    rule.delete()


def find(project: Project, rule_id: int, *, lock: bool = False) -> Rule:
    rules = project.alert_rules.filter(id=rule_id)
    if rule := (rules.select_for_update() if lock else rules).first():
        return rule
    raise NotFound(_("There is no such rule."))


def _audit(rule: Rule, action: str, by: audit.By, details: dict[str, object]) -> None:
    audit.record(rule.project, by, action, f"alert_rule:{rule.pk}", details)


def _set_and_validate(rule: Rule, fields: dict[str, Any]) -> None:
    if fields.get("skill") and "target" not in fields:
        rule.target = Target.SKILL
    for name, value in fields.items():
        setattr(rule, name, value)
    require_one_of("metric", rule.metric, INDICATORS)
    require_one_of("direction", rule.direction, Direction.values)
    require_one_of("target", rule.target, Target.values)
    if rule.target != Target.SKILL:
        if fields.get("skill"):
            raise InvalidRequest(_("Only a rule for one skill names a skill."), field="skill")
        rule.skill = ""
    elif not rule.skill:
        raise InvalidRequest(_("Name the skill that the rule watches."), field="skill")
    unit = rule.indicator.unit
    rule.threshold = thresholds.parse(rule.threshold, unit)
    if rule.direction == Direction.BELOW and rule.threshold == 0:
        message = _("Nothing is below 0. To catch calls stopping, use below 1.")
        raise InvalidRequest(message, field="threshold")
    if rule.direction == Direction.ABOVE and unit == "rate" and rule.threshold == 1:
        raise InvalidRequest(_("No rate is above 100%. For one in a hundred, write 1%."), field="threshold")


def require_one_of(field: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        message = _("“%(field)s” must be one of %(known)s.")
        raise InvalidRequest(message % {"field": field, "known": ", ".join(choices)}, field=field)


def _end_alerts(rule: Rule, ending: Ending) -> None:
    """End the rule's open alerts. No message is sent, since nothing has recovered."""
    rule.alerts.filter(ended_us=None).update(ended_us=times.now_us(), ending=ending)
