"""Checks whether the names in a rule match any traffic. A misspelt name would never fire."""

from collections.abc import Collection
from difflib import get_close_matches

from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.alerts.models import NAME_FIELDS, Rule
from skillops.core import times
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.core.times import HOUR
from skillops.telemetry.queries import metrics
from skillops.telemetry.scope import Scope, is_production

# One wrong character in a four-character name, which is common in Chinese, scores 0.75.
MIN_SIMILARITY = 0.7


def _end_of_hour_us() -> int:
    return (times.now_us() // HOUR + 1) * HOUR  # whole hours are read from the rollups alone


def has_matched(rule: Rule) -> bool:
    """Whether any call has ever matched the rule."""
    return _matches_any(rule, _environments(rule))


def _environments(rule: Rule) -> set[str]:
    """The environments that have had a call which matches the rest of the rule."""
    scope = rule.scope(rule.project_id, 0, _end_of_hour_us())
    return set(metrics.calls_by(scope.replace(environment=None, production_only=False), "environment"))


def _matches_any(rule: Rule, environments: Collection[str]) -> bool:
    return rule.environment in environments if rule.environment else any(map(is_production, environments))


def known_names(project: Project) -> dict[str, list[str]]:
    """Return the names that a rule may have in each of NAME_FIELDS. Raises Unavailable."""
    all_time = Scope(project.id, 0, _end_of_hour_us())
    groups = metrics.grouped(all_time, NAME_FIELDS, counts=["calls"], percentiles=False)
    names = {field: {group[index] for group in groups} for index, field in enumerate(NAME_FIELDS)}
    names["skill"].update(project.skills.values_list("name", flat=True))
    return {field: sorted(values - {""}) for field, values in names.items()}


def refuse_misspellings(project: Project, name_by_field: dict[str, str]) -> None:
    """Reject a name that is unknown, but close to a known name."""
    if not any(name_by_field.values()):
        return
    try:
        names = known_names(project)
    except Unavailable:
        return  # rules can be saved while ClickHouse is down; a later check marks a wrong name
    messages = {
        "skill": _("No skill is called “%(given)s”. Did you mean “%(meant)s”?"),
        "environment": _("No call has come from the environment “%(given)s”. Did you mean “%(meant)s”?"),
        "agent": _("No call has come from the agent “%(given)s”. Did you mean “%(meant)s”?"),
        "server": _("No call has run on the server “%(given)s”. Did you mean “%(meant)s”?"),
    }
    for field, name in name_by_field.items():
        if name and name not in names[field] and (suggestion := _closest(name, names[field])):
            message = messages[field] % {"given": name[:100], "meant": suggestion[:100]}
            advice = _("To keep the name, allow names that have had no calls (allow_unseen).")
            raise InvalidRequest(f"{message} {advice}", field=field)


def _closest(name: str, names: Collection[str]) -> str | None:
    """Return the most similar name, ignoring case, or else a longer name: `production` for `prod`."""
    by_folded, folded = {known_name.casefold(): known_name for known_name in names}, name.casefold()
    matches = get_close_matches(folded, by_folded, 1, MIN_SIMILARITY)
    matches = matches or [known_name for known_name in by_folded if known_name.startswith(folded)]
    return by_folded[matches[0]] if matches else None


def unmatched_warning(rule: Rule) -> str | None:
    """Return a warning for a newly saved rule that no call has matched, or None."""
    if not rule.enabled:
        return None
    try:
        environments = _environments(rule)
    except Unavailable:
        return None
    if _matches_any(rule, environments):
        return None
    if not environments and (rule.agent or rule.server):
        message = _("Saved, but no call that the rule watches has matched “%s” yet. Check the spelling.")
        return message % ", ".join(filter(None, (rule.agent, rule.server)))[:200]
    if rule.environment:
        message = _("Saved, but no call that the rule watches has come from “%s” yet. Check the spelling.")
        return message % rule.environment[:100]
    if environments:
        message = _("Saved, but the rule watches production, and its calls have so far come only from: %s.")
        return message % ", ".join(sorted(environments))[:200]
    if rule.skill:
        return _("Saved, but the skill “%s” has had no call yet. Check the spelling.") % rule.skill[:100]
    return None
