"""Reading and changing a project's masking. Each use reads one row by its key, so a change holds at once."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from django.db import connection, transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import InvalidRequest
from skillops.masking import custom_rules, keys
from skillops.masking.masker import DEFAULT_MASKER, Masker
from skillops.masking.models import MaskingAudit, Policy
from skillops.masking.rules import API_KEYS, RULES, MaskingRules

LIST_FIELDS = ("keys", "patterns", "exempt_keys", "exempt_values")

_masker = lru_cache(maxsize=256)(Masker)
_current: dict[int, tuple[object, Masker | None]] = {}


def get_or_default(project_id: int) -> Policy:
    """For showing. It is unsaved, and its key is not the project's, until `stored` has been called."""
    return Policy.objects.filter(pk=project_id).first() or Policy(project_id=project_id)


def get_or_create(project_id: int) -> Policy:
    return Policy.objects.get_or_create(project_id=project_id)[0]


def masker_for(policy: Policy) -> Masker | None:
    """None while masking is off."""
    if not policy.enabled:
        return None
    on = frozenset(RULES.keys() - policy.rules_off)
    rules = MaskingRules(on, *(tuple(getattr(policy, name)) for name in LIST_FIELDS))
    return _masker(bytes.fromhex(policy.digest_key), rules)


def current_masker(project_id: int) -> Masker | None:
    """The same for intake, where building the ORM's query would cost more than masking a request."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {Policy._meta.db_table} WHERE project_id = %s", [project_id])
        row = cursor.fetchone()
    if (known := _current.get(project_id)) is None or known[0] != row or row is None:
        # Read after the row: a change in between is then at worst read twice.
        known = _current[project_id] = row, masker_for(get_or_create(project_id))
    return known[1]


def widest_masker(project_id: int) -> Masker:
    """Every rule and no exemption: for meeting stored text, whatever was switched on when it arrived."""
    if (policy := Policy.objects.filter(pk=project_id).first()) is None:
        return DEFAULT_MASKER
    rules = MaskingRules(keys=tuple(policy.keys), patterns=tuple(policy.patterns))
    return _masker(bytes.fromhex(policy.digest_key), rules)


def api_key_masker(project_id: int) -> Masker | None:
    """Only the rule that knows a credential by its form. None while it is off."""
    policy = get_or_create(project_id)
    if not policy.enabled or API_KEYS in policy.rules_off:
        return None
    rules = MaskingRules(frozenset({API_KEYS}), exempt_values=tuple(policy.exempt_values))
    return _masker(bytes.fromhex(policy.digest_key), rules)


def rule_switches(policy: Policy) -> dict[str, bool]:
    return {rule: rule not in policy.rules_off for rule in RULES}


def apply_changes(policy: Policy, given: Mapping[str, Any]) -> None:
    """Check the changes and apply them, without saving."""
    for name in ("keys", "exempt_keys"):
        for key in given.get(name, ()):
            if not keys.normalise(key):
                raise InvalidRequest(_("“%s” is not the name of a key.") % key, field=name)
    for pattern in given.get("patterns", ()):
        custom_rules.compile_pattern(pattern)
    policy.enabled = given.get("enabled", policy.enabled)
    policy.rules_off = [
        rule for rule, on in (rule_switches(policy) | given.get("rules", {})).items() if not on
    ]
    for name in LIST_FIELDS:
        setattr(policy, name, list(dict.fromkeys(given.get(name, getattr(policy, name)))))


@transaction.atomic
def change(*, actor: Actor, reason: str = "", **given: Any) -> Policy:
    actor.require(Right.ADMINISTER)
    projects.lock(actor.project)
    policy, fields = get_or_create(actor.project.id), ("enabled", "rules_off", *LIST_FIELDS)
    before = audit.snapshot(policy, fields)
    apply_changes(policy, given)
    if changes := audit.changes(before, audit.snapshot(policy, fields)):
        policy.save()
        audit.record(
            project=actor.project,
            by=actor.user,
            action=MaskingAudit.MASKING_CHANGED,
            subject=actor.project.subject,
            reason=reason,
            details=changes,
        )
    return policy


def preview(*, actor: Actor, text: str, **given: Any) -> tuple[str, int]:
    """The text under settings that are not saved, and how many masks it gained."""
    actor.require(Right.ADMINISTER)
    policy = get_or_create(actor.project.id)
    apply_changes(policy, given)
    masked, found = tried.apply(text) if (tried := masker_for(policy)) else (text, [])
    return masked, len(found)
