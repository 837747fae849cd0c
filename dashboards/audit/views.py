from django.http import HttpResponse
from django.utils.translation import gettext as _
from rest_framework.exceptions import ValidationError

from dashboards.audit.api import AuditQuery
from dashboards.common.audit_rows import build_row
from dashboards.common.pages import PageContext, page
from skillops.accounts import audit
from skillops.api.paging import validated
from skillops.core.errors import InvalidRequest


@page("settings")
def log(ctx: PageContext) -> HttpResponse:
    try:
        query = validated(AuditQuery, ctx.request.GET)
    except ValidationError as error:
        raise InvalidRequest(
            _("This address has an unusable value for: %s") % ", ".join(map(str, error.detail))
        ) from error
    entries, cursor = audit.search(ctx.project, **query)
    actions = sorted({*audit.distinct_values(ctx.project, "action"), query["action"]} - {""})
    return ctx.render(
        "audit/page.html",
        query=query,
        rows=[build_row(ctx, entry) for entry in entries],
        cursor=cursor,
        actions=[(action, audit.labels().get(action, action)) for action in actions],
        actors=sorted({*audit.distinct_values(ctx.project, "actor"), query["actor"]} - {""}),
    )
