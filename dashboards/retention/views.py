"""How long a project keeps its data, and erasing an end user."""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from rest_framework.exceptions import ValidationError

from dashboards.common.pages import Visit, page
from dashboards.retention.api import days_in
from skillops.accounts import audit
from skillops.accounts.roles import Right
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.core.times import HOUR
from skillops.retention import erasures, policies
from skillops.retention.models import Erasure

ROWS = 20


@page("settings", Right.ADMINISTER)
def settings(visit: Visit) -> HttpResponse:
    context = _progress(visit)
    context["days"] = audit.snapshot(context["policy"], policies.DAYS_FIELDS)
    try:
        if "review" in visit.request.GET:
            # The address leaves out an empty field, which means for ever.
            typed = {name: visit.request.GET.get(name) or None for name in policies.DAYS_FIELDS}
            context["days"] = days_in(typed, visit.project)
            context["preview"] = policies.preview(visit.project, **context["days"])
    except ValidationError:
        context["refusal"] = _("Retention is 1 to %d days, or for ever.") % policies.MAX_DAYS
    except (InvalidRequest, Unavailable) as error:
        context["refusal"] = error
    return visit.render("retention/page.html", **context, most_days=policies.MAX_DAYS)


@page("settings", Right.ADMINISTER)
def progress(visit: Visit) -> HttpResponse:
    """Polled while something is being deleted."""
    part = "expiry" if visit.request.GET.get("part") == "expiry" else "erasures"
    return visit.render(f"retention/{part}.html", **_progress(visit))


def _progress(visit: Visit) -> dict[str, Any]:
    policy = policies.get(visit.project)
    jobs, following = visit.paged(erasures.for_project(visit.project), ROWS)
    return {
        "policy": policy,
        "traces_before_us": policy.closed_hour * HOUR,
        "rollups_before_us": policy.rollups_closed_hour * HOUR,
        "jobs": jobs,
        "following": following,
        "erasing": any(job.finished_at is None for job in jobs),
        "steps": len(Erasure.State) - 1,
    }
