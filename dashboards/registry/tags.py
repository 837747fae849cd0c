"""Template tags for a skill's registration, risk level and release state, and for values in a definition."""

from typing import Any

import msgspec
from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.core import formatting
from skillops.definitions import risk
from skillops.definitions.risk import Risk
from skillops.registry import skills, version_titles
from skillops.registry.models import Skill, Version
from skillops.registry.release import Release, State

register = template.Library()
BADGE_HTML = '<span class="badge {}" title="{}">{}</span>'
MAX_ONE_LINE_JSON_CHARS = 70


@register.simple_tag
def registered_skill(project: Project, name: str | Skill) -> Skill | None:
    return name if isinstance(name, Skill) else skills.find(project, str(name))


@register.filter
def risk_badge(level: str) -> SafeString:
    css_classes = {Risk.LOW: "", Risk.MEDIUM: "warn", Risk.UNRATED: "bad", Risk.HIGH: "bad"}
    return format_html(BADGE_HTML, css_classes[Risk(level)], risk.MEANINGS[Risk(level)], Risk(level).label)


@register.filter
def release_badge(release: Release) -> SafeString:
    if release.uses_default and not release.candidate:
        meaning = _("It was running before it was registered, and no version is stable yet.")
        return format_html(BADGE_HTML, "warn", meaning, _("Agent's default"))
    css_classes = {State.ONLINE: "good", State.GREY: "accent", State.OFFLINE: ""}
    return format_html(BADGE_HTML, css_classes[release.state], "", release.state.label)


@register.filter
def version_title(version: Version) -> str:
    return version_titles.title(version.skill, version.label)


@register.filter
def as_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return msgspec.json.format(text, indent=2 if len(text) > MAX_ONE_LINE_JSON_CHARS else 0)


@register.filter
def value_text(value: Any) -> str:
    """Show a string unchanged, an empty value as a dash, and anything else (even 0 or false) as JSON."""
    if value is None or value in ("", (), {}):
        return formatting.UNKNOWN
    return value if isinstance(value, str) else as_json(value)
