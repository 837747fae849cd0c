"""Tells the destinations that subscribe to approvals when a change request is opened or closed."""

from django.utils.functional import lazy
from django.utils.translation import gettext as _

from skillops.accounts import addresses
from skillops.alerts import outbox
from skillops.alerts.models import Topic
from skillops.rollouts import summaries
from skillops.rollouts.models import Change


def announce(change: Change) -> None:
    """Tell the destinations that subscribe to approvals that a request was opened or closed."""
    outbox.notify(
        change.project,
        lazy(_title, str)(change),
        lazy(_body, str)(change),
        addresses.page_url(change.project, "change-request", change.pk),
        topic=Topic.APPROVALS,
        tone="success" if change.state == Change.State.APPROVED else "info",
        thread=f"change {change.pk}",
    )


def _title(change: Change) -> str:
    state = Change.State(change.state).label
    return _("%(state)s: %(change)s") % {"state": state, "change": summaries.request(change)}


def _body(change: Change) -> str:
    lines = [_("Requested by %s.") % change.requested_by, change.reason, summaries.remaining_plan(change)]
    if change.skill:
        lines.append(summaries.new_limits(*change.releases))
    if change.state == Change.State.VOID:
        lines.append(change.comment or _("It was edited, or what it was based on has changed."))
    elif change.closed_by:
        lines += [_("Closed by %s.") % change.closed_by, change.comment]
    return "\n".join(filter(None, lines))
