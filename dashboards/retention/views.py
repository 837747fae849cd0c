"""The settings page for retention, and for erasing an end user."""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import DisplayOption, Text
from dashboards.retention.api import RetentionDaysSerializer, requested_days
from skillops.accounts import audit
from skillops.accounts.roles import Right
from skillops.api.paging import validated
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.core.times import HOUR
from skillops.retention import erasures, policies
from skillops.retention.models import Erasure

PAGE_SIZE = 20


class RetentionPageQuery(serializers.Serializer):
    review = Text("Set to preview a change to `trace_days` and `rollup_days`.")
    trace_days = Text()
    rollup_days = Text()
    part = DisplayOption(("erasures", "expiry"), default="erasures")


@page("settings", Right.ADMINISTER)
def settings(ctx: PageContext) -> HttpResponse:
    query, context = ctx.query(RetentionPageQuery), _progress_context(ctx)
    context["days"] = audit.snapshot(context["policy"], policies.DAYS_FIELDS)
    try:
        if query["review"]:
            # An empty field means for ever, and not "unchanged" as it would in the API.
            typed_days = {name: query[name] or None for name in policies.DAYS_FIELDS}
            context["days"] = requested_days(ctx.project, validated(RetentionDaysSerializer, typed_days))
            context["preview"] = policies.preview(ctx.project, **context["days"])
    except ValidationError:
        context["problem"] = _("Retention is 1 to %d days, or for ever.") % policies.MAX_DAYS
    except (InvalidRequest, Unavailable) as error:
        context["problem"] = error
    return ctx.render("retention/page.html", **context, max_days=policies.MAX_DAYS)


@page("settings", Right.ADMINISTER)
def progress(ctx: PageContext) -> HttpResponse:
    """The part of the page that is polled while data is being deleted."""
    part = ctx.query(RetentionPageQuery)["part"]
    return ctx.render(f"retention/{part}.html", **_progress_context(ctx))


def _progress_context(ctx: PageContext) -> dict[str, Any]:
    policy = policies.get(ctx.project)
    jobs, next_cursor = ctx.paged(erasures.for_project(ctx.project), PAGE_SIZE)
    return {
        "policy": policy,
        "traces_before_us": policy.closed_hour * HOUR,  # the first hour that is kept, or 0
        "rollups_before_us": policy.rollups_closed_hour * HOUR,
        "jobs": jobs,
        "next_cursor": next_cursor,
        "is_erasing": any(job.finished_at is None for job in jobs),
        "step_count": len(Erasure.State) - 1,  # "done" is not a step
    }
