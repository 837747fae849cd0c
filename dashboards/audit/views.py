"""The audit log page."""

from django.http import HttpResponse

from dashboards.audit.api import AuditQuery
from dashboards.common.audit_rows import build_row
from dashboards.common.pages import PageContext, page
from skillops.accounts import audit


@page("settings")
def audit_log(ctx: PageContext) -> HttpResponse:
    query = ctx.query(AuditQuery)
    entries, next_cursor = audit.search(ctx.project, **query)
    actions = sorted({*audit.distinct_values(ctx.project, "action"), query["action"]} - {""})
    return ctx.render(
        "audit/page.html",
        query=query,
        rows=[build_row(ctx, entry) for entry in entries],
        next_cursor=next_cursor,
        actions=[(action, audit.labels().get(action, action)) for action in actions],
        actors=sorted({*audit.distinct_values(ctx.project, "actor"), query["actor"]} - {""}),
    )
