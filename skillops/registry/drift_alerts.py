"""Announces that models in production are shown a definition that nobody released."""

from django.db import transaction
from django.utils.functional import lazy
from django.utils.translation import gettext as _

from skillops.accounts import addresses
from skillops.accounts.models import Project
from skillops.alerts import outbox
from skillops.alerts.models import Destination, Topic
from skillops.core import times
from skillops.registry import drift
from skillops.registry.models import Skill
from skillops.registry.observed import ObservedDefinition
from skillops.telemetry.scope import Scope

RECENT_US = times.DAY  # an older sighting, as from an import, is not news
MAX_REMEMBERED = 200  # announcements for a skill, which is more definitions than it keeps


def announce_new() -> None:
    subscribed = {row.project_id for row in Destination.objects.all() if Topic.ALERTS in row.topics}
    now_us = times.now_us()
    for project in Project.objects.filter(pk__in=subscribed):
        scope = Scope(project.pk, now_us - RECENT_US, now_us + times.HOUR, production_only=True)
        for skill, definition in drift.changed_definitions(
            scope, project.skills.prefetch_related("versions", "events")
        ):
            # A text that varies by itself is announced once for each release.
            key = " ".join(
                ["varies" if definition.varies else definition.digest, *sorted(skill.release.live)]
            )
            if key not in skill.reported_drift.split("\n"):
                _announce(project, skill, definition, key)


@transaction.atomic
def _announce(project: Project, skill: Skill, definition: ObservedDefinition, key: str) -> None:
    reported = "\n".join([key, *skill.reported_drift.split("\n")][:MAX_REMEMBERED])
    if Skill.objects.filter(pk=skill.pk, reported_drift=skill.reported_drift).update(reported_drift=reported):
        skill.reported_drift = reported
        outbox.notify(
            project,
            lazy(_title, str)(skill),
            lazy(_body, str)(project, skill, definition),
            addresses.page_url(project, "definition", skill.name) + "#observed",
            topic=Topic.ALERTS,
            tone="warning",
        )


def _title(skill: Skill) -> str:
    return _("Drift: models are shown an unreleased definition of %s") % skill.name


def _body(project: Project, skill: Skill, definition: ObservedDefinition) -> str:
    """The message quotes nothing, since a description may hold an end user's name."""
    label, difference = drift.diff_from_release(skill, definition)
    parts = [change.label for change in difference.fields] + [_("Parameters")] * bool(difference.parameters)
    return _("%(digest)s was first seen at %(time)s. It differs from version %(version)s in: %(parts)s") % {
        "digest": definition.digest,
        "time": f"{definition.first_seen.astimezone(project.zone):%Y-%m-%d %H:%M}",
        "version": label,
        "parts": ", ".join(parts),
    }
