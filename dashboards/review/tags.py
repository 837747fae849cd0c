"""Verdicts on any page."""

from django import template

from skillops.quality.review import report_text, verdicts

register = template.Library()
register.filter("verdict_words", verdicts.describe)
register.filter("skill_or_none", report_text.skill_label)
