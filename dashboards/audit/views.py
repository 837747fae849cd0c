from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from rest_framework.exceptions import ValidationError

from dashboards.audit.api import AuditQuery
from dashboards.common.pages import PageContext, page
from skillops.accounts import audit
from skillops.accounts.models import AuditEntry
from skillops.api.paging import validated
from skillops.api.rendering import encode
from skillops.core.errors import InvalidRequest

ITEMS = 8  # of a list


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
        rows=[row(ctx, entry) for entry in entries],
        cursor=cursor,
        actions=[(action, audit.labels().get(action, action)) for action in actions],
        actors=sorted({*audit.distinct_values(ctx.project, "actor"), query["actor"]} - {""}),
    )


def row(ctx: PageContext, entry: AuditEntry) -> dict[str, Any]:
    details = {name: value for name, value in entry.details.items() if value not in ("", None)}
    governed = entry.subject.startswith(("skill:", "group:"))
    linked = {name: details.pop(name, None) for name in ("change", "guard")} if governed else {}
    if governed:
        details.pop("rollout", None)  # the guard's own bookmark
    return {
        "entry": entry,
        "action": audit.labels().get(entry.action, entry.action),
        "lines": [(name.replace("_", " "), *_cut(name, value)) for name, value in details.items()],
        "whole": ctx.api("audit", cursor=entry.pk + 1, limit=1),
        **linked,
    }


def _cut(name: str, value: Any) -> tuple[str, int]:
    """The text, and how many items of a list it leaves out."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        if name == "plan":
            return " → ".join(value), 0
        return ", ".join(value[:ITEMS]), len(value[ITEMS:])
    return _text(value), 0


def _text(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"from", "to"}:
        return f"{_text(value['from']) or '–'} → {_text(value['to']) or '–'}"
    return value if isinstance(value, str) else encode(value).decode()
