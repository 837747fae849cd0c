from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from rest_framework.exceptions import ValidationError

from dashboards.audit.api import AuditQuery
from dashboards.common.pages import Visit, page
from skillops.accounts import audit
from skillops.accounts.models import AuditEntry
from skillops.api.paging import validated
from skillops.api.rendering import encode
from skillops.core.errors import InvalidRequest
from skillops.registry.release import Action

ITEMS = 8  # of a list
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
    "retention.changed": gettext_lazy("Retention changed"),
    "erasure.requested": gettext_lazy("Erasure requested"),
    "erasure.finished": gettext_lazy("Erasure finished"),
    "alert_rule.created": gettext_lazy("Alert rule created"),
    "alert_rule.changed": gettext_lazy("Alert rule changed"),
    "alert_rule.removed": gettext_lazy("Alert rule deleted"),
    "destination.created": gettext_lazy("Destination created"),
    "destination.changed": gettext_lazy("Destination changed"),
    "destination.removed": gettext_lazy("Destination deleted"),
    "version.registered": gettext_lazy("Version registered"),
    "registry.baseline": gettext_lazy("Baseline recorded"),
    "skill.described": gettext_lazy("Skill details changed"),
    "skill.found_worse": gettext_lazy("Found worse by the guard"),
    "group.removed": gettext_lazy("Group deleted"),
    "change.requested": gettext_lazy("Approval requested"),
    "change.approved": gettext_lazy("Change approved"),
    "change.rejected": gettext_lazy("Change rejected"),
    "change.withdrawn": gettext_lazy("Change withdrawn"),
    "change.void": gettext_lazy("Change voided"),
    "finding.muted": gettext_lazy("Finding muted"),
    "finding.unmuted": gettext_lazy("Finding unmuted"),
    "finding.thresholds_changed": gettext_lazy("Finding thresholds changed"),
    "masking.changed": gettext_lazy("Masking changed"),
    "case.added": gettext_lazy("Case added"),
    "case.changed": gettext_lazy("Case changed"),
    "case.deleted": gettext_lazy("Case deleted"),
    "case.imported": gettext_lazy("Cases imported"),
    "verdict.undone": gettext_lazy("Verdict undone"),
    "router.changed": gettext_lazy("Eval router changed"),
    "eval.overridden": gettext_lazy("Eval overridden"),
    "batch.replayed": gettext_lazy("Parked batches queued again"),
    **dict(Action.choices),
}


@page("settings")
def log(visit: Visit) -> HttpResponse:
    try:
        query = validated(AuditQuery, visit.request.GET)
    except ValidationError as error:
        raise InvalidRequest(
            _("This address has an unusable value for: %s") % ", ".join(map(str, error.detail))
        ) from error
    entries, cursor = audit.search(visit.project, **query)
    actions = sorted({*audit.distinct_values(visit.project, "action"), query["action"]} - {""})
    return visit.render(
        "audit/page.html",
        query=query,
        rows=[row(visit, entry) for entry in entries],
        cursor=cursor,
        actions=[(action, ACTIONS.get(action, action)) for action in actions],
        actors=sorted({*audit.distinct_values(visit.project, "actor"), query["actor"]} - {""}),
    )


def row(visit: Visit, entry: AuditEntry) -> dict[str, Any]:
    details = {name: value for name, value in entry.details.items() if value not in ("", None)}
    governed = entry.subject.startswith(("skill:", "group:"))
    linked = {name: details.pop(name, None) for name in ("change", "guard")} if governed else {}
    if governed:
        details.pop("rollout", None)  # the guard's own bookmark
    return {
        "entry": entry,
        "action": ACTIONS.get(entry.action, entry.action),
        "lines": [(name.replace("_", " "), *_cut(name, value)) for name, value in details.items()],
        "whole": visit.api("audit", cursor=entry.pk + 1, limit=1),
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
