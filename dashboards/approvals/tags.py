"""The count of pending change requests, for the navigation bar."""

from django import template

from skillops.accounts.models import Project
from skillops.rollouts.approvals import change_requests

register = template.Library()


@register.simple_tag
def pending_request_count(project: Project) -> int:
    return change_requests.pending(project).count()
