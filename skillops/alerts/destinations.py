"""Creating, changing, testing and removing a project's destinations."""

import math
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import translation
from django.utils.translation import gettext as _

from skillops.accounts import addresses, audit
from skillops.accounts.models import Project
from skillops.alerts import channels, outbox
from skillops.alerts.models import AlertAudit, Delivery, Destination, Topic
from skillops.alerts.rules import require_one_of
from skillops.core import times
from skillops.core.errors import InvalidRequest, NotFound

# The address is left out, since it holds secrets.
AUDITED_FIELDS = ("name", "service", "topics", "language")


@transaction.atomic
def create(*, project: Project, by: audit.By, **fields: Any) -> Destination:
    if not fields.get("url"):
        raise InvalidRequest(_("A destination needs an address."), field="url")
    destination = _save(Destination(project=project, topics=Topic.values), fields)
    _audit(destination, AlertAudit.DESTINATION_CREATED, by, audit.snapshot(destination, AUDITED_FIELDS))
    return destination


@transaction.atomic
def change(*, project: Project, destination_id: int, by: audit.By, **fields: Any) -> Destination:
    """Change a destination. An empty `url` keeps the address; any other retries failing messages at once."""
    destination = find(project, destination_id)
    old_values, old_url = audit.snapshot(destination, AUDITED_FIELDS), destination.url
    changes = audit.changes(old_values, audit.snapshot(_save(destination, fields), AUDITED_FIELDS))
    if destination.url != old_url:
        changes["address_replaced"] = True
    if changes:
        _audit(destination, AlertAudit.DESTINATION_CHANGED, by, {"name": destination.name, **changes})
    if fields.get("url"):
        failing_deliveries = destination.deliveries.filter(state=Delivery.State.PENDING).exclude(error="")
        failing_deliveries.update(due_us=times.now_us())
    return destination


@transaction.atomic
def remove(*, project: Project, destination_id: int, by: audit.By) -> None:
    destination = find(project, destination_id)
    _audit(destination, AlertAudit.DESTINATION_REMOVED, by, audit.snapshot(destination, AUDITED_FIELDS))
    destination.delete()


def send_test(*, project: Project, destination_id: int) -> None:
    """Send a message now, without the outbox. Raises channels.DeliveryError."""
    destination = find(project, destination_id)
    if wait_us := outbox.reserve_slot(destination.url):
        message = _("Not sent: this robot has reached its service's rate limit. Try again in %d s.")
        raise channels.DeliveryError(message % math.ceil(wait_us / times.SECOND))
    with translation.override(destination.language):
        title, body = _("Test message"), _("This destination works.")
    link = addresses.page_url(project, "alerts")
    channels.send(destination.url, outbox.headline(project, title), body, link)


def find(project: Project, destination_id: int) -> Destination:
    if destination := project.destinations.filter(id=destination_id).first():
        return destination
    raise NotFound(_("There is no such destination."))


def _audit(destination: Destination, action: str, by: audit.By, details: dict[str, object]) -> None:
    audit.record(destination.project, by, action, f"destination:{destination.pk}", details)


def _save(destination: Destination, fields: dict[str, Any]) -> Destination:
    if url := fields.get("url"):
        destination.url, destination.service = url, channels.service_name(channels.parse_address(url))[:300]
    destination.name = fields.get("name", destination.name)
    destination.language = fields.get("language", destination.language)
    destination.topics = sorted(set(fields.get("topics", destination.topics)) - {""})
    for topic in destination.topics:
        require_one_of("topics", topic, Topic.values)
    require_one_of("language", destination.language, dict(settings.LANGUAGES))
    destination.save()
    return destination
