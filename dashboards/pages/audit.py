from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from rest_framework.exceptions import ValidationError

from dashboards.api.audit import AuditQuery
from dashboards.pages.base import Visit, page
from skillops.accounts import audit
from skillops.api.paging import checked
from skillops.api.rendering import encode
from skillops.errors import Refused
from skillops.rollouts.models import Action

# An action that is not here shows under its own name.
ACTIONS = {
    "project.created": gettext_lazy("Project created"),
    "project.changed": gettext_lazy("Project changed"),
    "member.added": gettext_lazy("Member added"),
    "member.role_changed": gettext_lazy("Role changed"),
    "member.removed": gettext_lazy("Member removed"),
    "member.made_person": gettext_lazy("Machine made a person"),
    "member.password_link": gettext_lazy("Password link printed"),
    "invitation.created": gettext_lazy("Invitation created"),
    "invitation.accepted": gettext_lazy("Invitation accepted"),
    "invitation.revoked": gettext_lazy("Invitation revoked"),
    "token.created": gettext_lazy("Token created"),
    "token.revoked": gettext_lazy("Token revoked"),
    "price.set": gettext_lazy("Price set"),
    "price.removed": gettext_lazy("Price removed"),
    "error_rule.set": gettext_lazy("Error rule set"),
    "error_rule.removed": gettext_lazy("Error rule removed"),
    "resettlement.requested": gettext_lazy("Applied to past traces"),
    "alert_rule.created": gettext_lazy("Alert rule created"),
    "alert_rule.changed": gettext_lazy("Alert rule changed"),
    "alert_rule.removed": gettext_lazy("Alert rule deleted"),
    "destination.created": gettext_lazy("Destination created"),
    "destination.changed": gettext_lazy("Destination changed"),
    "destination.removed": gettext_lazy("Destination deleted"),
    "version.registered": gettext_lazy("Version registered"),
    "registry.baseline": gettext_lazy("Baseline recorded"),
    "skill.described": gettext_lazy("Skill details changed"),
    "group.removed": gettext_lazy("Group deleted"),
    "change.requested": gettext_lazy("Approval requested"),
    "change.approved": gettext_lazy("Change approved"),
    "change.rejected": gettext_lazy("Change rejected"),
    "change.withdrawn": gettext_lazy("Change withdrawn"),
    "change.void": gettext_lazy("Change voided"),
    **dict(Action.choices),
}


@page("settings")
def log(visit: Visit) -> HttpResponse:
    try:
        query = checked(AuditQuery, visit.request.GET)
    except ValidationError as error:
        raise Refused(
            _("This address has an unusable value for: %s") % ", ".join(map(str, error.detail))
        ) from error
    entries, cursor = audit.search(visit.project, **query)
    actions = sorted({*audit.values_seen(visit.project, "action"), query["action"]} - {""})
    return visit.render(
        "settings/audit",
        query=query,
        rows=[(entry, ACTIONS.get(entry.action, entry.action), _lines(entry.details)) for entry in entries],
        cursor=cursor,
        actions=[(action, ACTIONS.get(action, action)) for action in actions],
        actors=sorted({*audit.values_seen(visit.project, "actor"), query["actor"]} - {""}),
    )


def _lines(details: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name.replace("_", " "), _text(value)) for name, value in details.items() if value not in ("", None)
    ]


def _text(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"from", "to"}:
        return f"{_text(value['from'])} → {_text(value['to'])}"
    return value if isinstance(value, str) else encode(value).decode()
