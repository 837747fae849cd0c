"""Where a project's messages go."""

from typing import Any

from django.conf import settings
from django.utils import translation
from django.utils.translation import gettext as _

from skillops import addresses
from skillops.accounts.models import Project
from skillops.alerts import channels, outbox, services
from skillops.alerts.models import Delivery, Destination, Topic
from skillops.errors import Missing, Refused
from skillops.telemetry import times


def create(*, project: Project, **fields: Any) -> Destination:
    if not fields.get("url"):
        raise Refused(_("A destination needs an address."), field="url")
    return _save(Destination(project=project, topics=Topic.values), fields)


def change(*, project: Project, destination_id: int, **fields: Any) -> Destination:
    """An empty `url` keeps the stored one. With a new one, failing messages are tried at once."""
    destination = _save(find(project, destination_id), fields)
    if fields.get("url"):
        destination.deliveries.filter(state=Delivery.State.PENDING).exclude(error="").update(
            due_us=times.now_us()
        )
    return destination


def remove(*, project: Project, destination_id: int) -> None:
    find(project, destination_id).delete()


def send_test(*, project: Project, destination_id: int) -> None:
    """Send a message now, past the outbox. Raises channels.Undelivered."""
    destination = find(project, destination_id)
    with translation.override(destination.language):
        title, body = _("Test message"), _("This destination works.")
    channels.send(
        destination.url, outbox.headline(project, title), body, addresses.page_url(project, "alerts")
    )


def find(project: Project, destination_id: int) -> Destination:
    if destination := project.destinations.filter(id=destination_id).first():
        return destination
    raise Missing(_("There is no such destination."))


def _save(destination: Destination, fields: dict[str, Any]) -> Destination:
    if url := fields.get("url"):
        destination.url, destination.service = url, services.describe(services.build(url))[:300]
    destination.name = fields.get("name", destination.name)
    destination.language = fields.get("language", destination.language)
    destination.topics = sorted(set(fields.get("topics", destination.topics)) - {""})
    for name, chosen, known in (
        ("topics", destination.topics, Topic.values),
        ("language", [destination.language], dict(settings.LANGUAGES)),
    ):
        if not set(chosen) <= set(known):
            message = _("“%(field)s” must be one of %(known)s.")
            raise Refused(message % {"field": name, "known": ", ".join(known)}, field=name)
    destination.save()
    return destination
