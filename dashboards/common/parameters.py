"""The period and filters of a query string, which pages and the API read alike."""

from django.http import QueryDict
from drf_spectacular.utils import OpenApiParameter

from skillops.accounts.models import Project
from skillops.telemetry import periods
from skillops.telemetry.scope import DIMENSIONS, Scope

# An empty filter means "any", so calls that lack a value need a name of their own.
NONE = "(none)"

PARAMETERS = [
    OpenApiParameter("from", str, description="ISO 8601. Default: `period` before `to`."),
    OpenApiParameter("to", str, description="ISO 8601, not included. Default: now."),
    OpenApiParameter("period", str, description=f"Such as 90m, 24h or 30d. Default: {periods.DEFAULT}."),
    *(OpenApiParameter(name, str, description=f"`{NONE}` matches calls without one.") for name in DIMENSIONS),
]


def scope_of(query: QueryDict, project: Project) -> Scope:
    start_us, end_us = periods.window(
        start=query.get("from", ""),
        end=query.get("to", ""),
        period=query.get("period", ""),
        zone=project.zone,
    )
    filters = {name: "" if value == NONE else value for name in DIMENSIONS if (value := query.get(name))}
    return Scope(project.id, start_us, end_us).replace(**filters)
