"""Setting and removing a project's error rules. `failures.ErrorClassifier` applies them."""

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core.errors import Conflict, InvalidRequest, NotFound
from skillops.telemetry.models import ErrorClass, ErrorRule, TelemetryAudit

MAX_PATTERN_LENGTH = 200
# Every failure is tried against every rule when its trace is assembled.
MAX_RULES = 500


@transaction.atomic
def set_rule(*, project: Project, pattern: str, error_class: str, by: audit.By) -> ErrorRule:
    """Add a rule at the end of the list. If the pattern exists, change its class and keep its position."""
    pattern = pattern.strip().lower()
    if not 0 < len(pattern) <= MAX_PATTERN_LENGTH:
        raise InvalidRequest(_("A pattern is 1 to %d characters.") % MAX_PATTERN_LENGTH, field="pattern")
    if error_class not in ErrorClass.values:
        raise InvalidRequest(_("The class is one of %s.") % ", ".join(ErrorClass.values), field="error_class")
    if project.error_rules.exclude(pattern=pattern).count() >= MAX_RULES:
        raise Conflict(_("A project has at most %d error rules. Use * to cover many codes.") % MAX_RULES)
    old_rule = project.error_rules.select_for_update().filter(pattern=pattern).first()
    rule = project.error_rules.update_or_create(pattern=pattern, defaults={"error_class": error_class})[0]
    if old_rule is None or old_rule.error_class != error_class:
        class_or_change = audit.change(old_rule.error_class, error_class) if old_rule else error_class
        _audit(rule, TelemetryAudit.ERROR_RULE_SET, by, class_or_change)
    return rule


@transaction.atomic
def remove_rule(*, project: Project, rule_id: int, by: audit.By) -> None:
    if (rule := project.error_rules.select_for_update().filter(id=rule_id).first()) is None:
        raise NotFound(_("This project has no error rule %d.") % rule_id)
    _audit(rule, TelemetryAudit.ERROR_RULE_REMOVED, by, rule.error_class)
    rule.delete()


def _audit(rule: ErrorRule, action: str, by: audit.By, class_or_change: object) -> None:
    subject, details = f"error_rule:{rule.pattern}", {"error_class": class_or_change}
    audit.record(rule.project, by, action, subject, details)
