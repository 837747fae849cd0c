"""Verdicts on any page."""

from django import template

from skillops.review import verdicts, wording

register = template.Library()
register.filter("verdict_words", verdicts.words)
register.filter("skill_or_none", wording.skill)
