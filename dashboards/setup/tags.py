"""Template tags for the examples that connect an agent."""

from django import template

from dashboards.setup import frameworks

register = template.Library()
register.simple_tag(frameworks.snippets, name="framework_snippets")
