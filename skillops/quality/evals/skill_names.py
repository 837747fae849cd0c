"""Checking that a skill named in a verdict or a case exists."""

from collections.abc import Iterable
from difflib import get_close_matches

from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.quality.suspects.models import Suspect
from skillops.telemetry.queries import metrics
from skillops.telemetry.scope import Scope

RECENT_TRAFFIC_US = 35 * times.DAY


def known_skills(project: Project, also: Iterable[str] = ()) -> list[str]:
    """The skills that are registered or that a scan has seen: a team may review before it has a registry."""
    seen = Suspect.objects.filter(scan__project=project).order_by().values_list("skill", "suggested_skill")
    names = {name for pair in seen.distinct() for name in pair}
    return sorted({*project.skills.values_list("name", flat=True), *names, *also} - {""})


def require_known(project: Project, name: str, also: Iterable[str]) -> None:
    """Refuse an unknown skill. A misspelt name would become a case that no router can pass."""
    if not name or name in (known := known_skills(project, also)):
        return
    # Asked last, so that most verdicts need no ClickHouse.
    recent = Scope(project.id, times.now_us() - RECENT_TRAFFIC_US, times.now_us())
    if name in (called := metrics.by_skill(recent, ["calls"])):
        return
    if closest := get_close_matches(name, [*known, *called], 1):
        text = _("There is no skill named %(name)s. Did you mean %(meant)s?")
        text %= {"name": name, "meant": closest[0]}
    else:
        text = _("There is no skill named %(name)s. Register it first.") % {"name": name}
    raise InvalidRequest(text, field="expected_skill")
