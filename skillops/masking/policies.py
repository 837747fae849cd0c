"""Reads and changes a project's masking policy. Every use reads its row, so a change applies at once."""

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

_cached_masker = lru_cache(maxsize=256)(Masker)
_row_and_masker: dict[int, tuple[object, Masker | None]] = {}  # by project id, for `current_masker`


def get_or_default(project_id: int) -> Policy:
    """The policy, for display only: if none is saved yet, the result has a throwaway digest key."""
    return Policy.objects.filter(pk=project_id).first() or Policy(project_id=project_id)


def get_or_create(project_id: int) -> Policy:
    return Policy.objects.get_or_create(project_id=project_id)[0]


def masker_for(policy: Policy) -> Masker | None:
    """None while masking is off."""
    if not policy.enabled:
        return None
    rules_on = frozenset(RULES.keys() - policy.rules_off)
    rules = MaskingRules(rules_on, **{name: tuple(getattr(policy, name)) for name in LIST_FIELDS})
    return _cached_masker(bytes.fromhex(policy.digest_key), rules)


def current_masker(project_id: int) -> Masker | None:
    """The project's masker, for intake. Raw SQL checks for a change ten times faster than the ORM."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {Policy._meta.db_table} WHERE project_id = %s", [project_id])
        row = cursor.fetchone()
    if (cached := _row_and_masker.get(project_id)) is None or cached[0] != row or row is None:
        # The policy is read after the row, so a change in between causes an extra reload and is never missed.
        cached = _row_and_masker[project_id] = row, masker_for(get_or_create(project_id))
    return cached[1]


def widest_masker(project_id: int) -> Masker:
    """A masker with every rule and no exemption, to match stored text whatever the policy was on arrival."""
    if (policy := Policy.objects.filter(pk=project_id).first()) is None:
        return DEFAULT_MASKER
    rules = MaskingRules(keys=tuple(policy.keys), patterns=tuple(policy.patterns))
    return _cached_masker(bytes.fromhex(policy.digest_key), rules)


def case_masker(policy: Policy) -> Masker:
    """A masker for eval cases: only API keys and the project's patterns. It ignores `policy.enabled`."""
    rules_on = frozenset({API_KEYS}).difference(policy.rules_off)
    rules = MaskingRules(rules_on, patterns=tuple(policy.patterns), exempt_values=tuple(policy.exempt_values))
    return _cached_masker(bytes.fromhex(policy.digest_key), rules)


def rule_switches(policy: Policy) -> dict[str, bool]:
    return {rule: rule not in policy.rules_off for rule in RULES}


def apply_changes(policy: Policy, changes: Mapping[str, Any]) -> None:
    """Check the changes and apply them, without saving."""
    for name in ("keys", "exempt_keys"):
        for key in changes.get(name, ()):
            if not keys.normalise(key):
                raise InvalidRequest(_("“%s” is not the name of a key.") % key, field=name)
    for pattern in changes.get("patterns", ()):
        custom_rules.compile_pattern(pattern)
    policy.enabled = changes.get("enabled", policy.enabled)
    switches = rule_switches(policy) | changes.get("rules", {})
    policy.rules_off = [rule for rule, is_on in switches.items() if not is_on]
    for name in LIST_FIELDS:
        setattr(policy, name, list(dict.fromkeys(changes.get(name, getattr(policy, name)))))


@transaction.atomic
def change(*, actor: Actor, reason: str = "", **changes: Any) -> Policy:
    actor.require(Right.ADMINISTER)
    projects.lock(actor.project)
    policy, fields = get_or_create(actor.project.id), ("enabled", "rules_off", *LIST_FIELDS)
    before = audit.snapshot(policy, fields)
    apply_changes(policy, changes)
    if difference := audit.changes(before, audit.snapshot(policy, fields)):
        policy.save()
        audit.record(
            actor.project, actor.user, MaskingAudit.MASKING_CHANGED, actor.project.subject, difference, reason
        )
    return policy


def preview(*, actor: Actor, text: str, **changes: Any) -> tuple[str, int]:
    """Mask the text with unsaved changes to the policy. Return the result and the number of new masks."""
    actor.require(Right.ADMINISTER)
    policy = get_or_create(actor.project.id)
    apply_changes(policy, changes)
    masked_text, detections = masker.apply(text) if (masker := masker_for(policy)) else (text, [])
    return masked_text, len(detections)
