"""The registry on any page."""

from typing import Any

import msgspec
from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts.models import Project
from skillops.core import formatting
from skillops.definitions import risk
from skillops.definitions.risk import Risk
from skillops.guard import rollback, watches
from skillops.registry import skills
from skillops.registry.models import Skill
from skillops.registry.release import Release, State
from skillops.rollouts.models import Change

register = template.Library()
BADGE = '<span class="badge {}" title="{}">{}</span>'


@register.simple_tag
def registered(project: Project, name: str) -> Skill | None:
    return skills.find(project, str(name))


@register.simple_tag
def awaiting_approval(project: Project) -> int:
    return project.changes.filter(state=Change.State.PENDING).count()


@register.simple_tag
def found_worse(project: Project) -> list[dict[str, object]]:
    """What the guard did in the last day, newest first."""
    recent = project.audit_entries.filter(actor=rollback.ACTOR, at__gt=clock.now() - watches.WATCH_AFTER_FULL)
    return [
        {
            "skill": entry.subject.removeprefix("skill:"),
            "still_live": entry.action == rollback.WARNED,
            "entry": entry,
        }
        for entry in recent.filter(details__has_key="guard").order_by("-id")[:4]
    ]


@register.filter
def risk_badge(level: str) -> SafeString:
    tones = {Risk.LOW: "", Risk.MEDIUM: "warn", Risk.UNRATED: "bad", Risk.HIGH: "bad"}
    return format_html(BADGE, tones[Risk(level)], risk.MEANINGS[Risk(level)], Risk(level).label)


@register.filter
def release_badge(release: Release) -> SafeString:
    if release.uses_default and not release.candidate:
        meaning = _("It was running before it was registered, and no version is stable yet.")
        return format_html(BADGE, "warn", meaning, _("Agent's default"))
    tones = {State.ONLINE: "good", State.GREY: "accent", State.OFFLINE: ""}
    return format_html(BADGE, tones[release.state], "", release.state.label)


ONE_LINE = 70


@register.filter
def as_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return msgspec.json.format(text, indent=2 if len(text) > ONE_LINE else 0)


@register.filter
def value_text(value: Any) -> str:
    """Text as itself, and anything else as JSON. Zero and false are values; the empty ones are not."""
    if value is None or value in ("", (), {}):
        return formatting.UNKNOWN
    return value if isinstance(value, str) else as_json(value)
