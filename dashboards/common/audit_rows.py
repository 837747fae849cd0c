"""Formats audit entries for display, in the audit log and in a skill's history."""

from typing import Any

from dashboards.common.pages import PageContext
from skillops.accounts import audit
from skillops.accounts.models import AuditEntry
from skillops.api.rendering import encode

MAX_LIST_ITEMS = 8


def _format_value(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"from", "to"}:
        return f"{_format_value(value['from']) or '–'} → {_format_value(value['to']) or '–'}"
    return value if isinstance(value, str) else encode(value).decode()


def _format_detail(name: str, value: Any) -> tuple[str, int]:
    """The text of one detail, and the number of list items that it leaves out."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        if name == "plan":
            return " → ".join(value), 0
        return ", ".join(value[:MAX_LIST_ITEMS]), len(value[MAX_LIST_ITEMS:])
    return _format_value(value), 0


def build_row(ctx: PageContext, entry: AuditEntry) -> dict[str, Any]:
    details = {name: value for name, value in entry.details.items() if value not in ("", None)}
    separate_details = {}
    if entry.subject.startswith(("skill:", "group:")):
        # A change request's id and the guard's figures are not shown as plain lines.
        separate_details = {name: details.pop(name, None) for name in ("change", "guard")}
        details.pop("rollout", None)  # an internal reference that only the guard uses
        if promotion := details.pop("promotion", None):
            details["promoted_from"], separate_details["guard"] = promotion["from"], promotion["guard"]
    return {
        "entry": entry,
        "action_label": audit.labels().get(entry.action, entry.action),
        "lines": [(name.replace("_", " "), *_format_detail(name, value)) for name, value in details.items()],
        "full_entry_link": ctx.api("audit", cursor=entry.pk + 1, limit=1),
        **separate_details,
    }
