"""A project's own rules for giving failures a class. `failures.Classifier` applies them."""

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.errors import Conflict, Missing, Refused
from skillops.telemetry.models import ErrorClass, ErrorRule

MAX_PATTERN = 200
# Every failure is tried against every rule while its trace is settled.
MAX_RULES = 500


@transaction.atomic
def set_rule(*, project: Project, pattern: str, error_class: str) -> ErrorRule:
    """A new pattern goes last. One that exists keeps its place and takes the new class."""
    pattern = pattern.strip().lower()
    if not 0 < len(pattern) <= MAX_PATTERN:
        raise Refused(_("A pattern is 1 to %d characters.") % MAX_PATTERN, field="pattern")
    if error_class not in ErrorClass.values:
        raise Refused(_("The class is one of %s.") % ", ".join(ErrorClass.values), field="error_class")
    if project.error_rules.exclude(pattern=pattern).count() >= MAX_RULES:
        raise Conflict(_("A project has at most %d error rules. Use * to cover many codes.") % MAX_RULES)
    return project.error_rules.update_or_create(pattern=pattern, defaults={"error_class": error_class})[0]


def remove_rule(*, project: Project, rule_id: int) -> None:
    if not project.error_rules.filter(id=rule_id).delete()[0]:
        raise Missing(_("This project has no error rule %d.") % rule_id)
