"""Template filters for verdicts."""

from django import template

from skillops.quality.review import report_text, verdicts

register = template.Library()
register.filter("describe_verdict", verdicts.describe)
register.filter("skill_label", report_text.skill_label)
