"""How long a project keeps its data, and erasing an end user."""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from rest_framework.exceptions import ValidationError

from dashboards.common.pages import PageContext, page
from dashboards.retention.api import days_in
from skillops.accounts import audit
from skillops.accounts.roles import Right
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.core.times import HOUR
from skillops.retention import erasures, policies
from skillops.retention.models import Erasure

ROWS = 20


@page("settings", Right.ADMINISTER)
def settings(ctx: PageContext) -> HttpResponse:
    context = _progress(ctx)
    context["days"] = audit.snapshot(context["policy"], policies.DAYS_FIELDS)
    try:
        if "review" in ctx.request.GET:
            # The address leaves out an empty field, which means for ever.
            typed = {name: ctx.request.GET.get(name) or None for name in policies.DAYS_FIELDS}
            context["days"] = days_in(typed, ctx.project)
            context["preview"] = policies.preview(ctx.project, **context["days"])
    except ValidationError:
        context["refusal"] = _("Retention is 1 to %d days, or for ever.") % policies.MAX_DAYS
    except (InvalidRequest, Unavailable) as error:
        context["refusal"] = error
    return ctx.render("retention/page.html", **context, most_days=policies.MAX_DAYS)


@page("settings", Right.ADMINISTER)
def progress(ctx: PageContext) -> HttpResponse:
    """Polled while something is being deleted."""
    part = "expiry" if ctx.request.GET.get("part") == "expiry" else "erasures"
    return ctx.render(f"retention/{part}.html", **_progress(ctx))


def _progress(ctx: PageContext) -> dict[str, Any]:
    policy = policies.get(ctx.project)
    jobs, next_cursor = ctx.paged(erasures.for_project(ctx.project), ROWS)
    return {
        "policy": policy,
        "traces_before_us": policy.closed_hour * HOUR,
        "rollups_before_us": policy.rollups_closed_hour * HOUR,
        "jobs": jobs,
        "next_cursor": next_cursor,
        "erasing": any(job.finished_at is None for job in jobs),
        "steps": len(Erasure.State) - 1,
    }
