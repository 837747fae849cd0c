from typing import Any

from dashboards.common.pages import PageContext
from skillops.accounts import audit
from skillops.accounts.models import AuditEntry
from skillops.api.rendering import encode

MAX_LIST_ITEMS = 8  # of a list


def _text(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"from", "to"}:
        return f"{_text(value['from']) or '–'} → {_text(value['to']) or '–'}"
    return value if isinstance(value, str) else encode(value).decode()


def _cut(name: str, value: Any) -> tuple[str, int]:
    """The text, and how many items of a list it leaves out."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        if name == "plan":
            return " → ".join(value), 0
        return ", ".join(value[:MAX_LIST_ITEMS]), len(value[MAX_LIST_ITEMS:])
    return _text(value), 0


def build_row(ctx: PageContext, entry: AuditEntry) -> dict[str, Any]:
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
