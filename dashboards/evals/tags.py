"""Filters for showing an eval on any page."""

from django import template

from dashboards.common.pages import Visit
from skillops.quality.evals import runs
from skillops.quality.evals.catalogues import LiveSetup
from skillops.quality.evals.models import Run
from skillops.registry.models import Version

register = template.Library()
register.filter("eval_subject", runs.describe)

TONES = {"passed": "good", "fixed": "good", "running": "accent", "incomplete": "warn", "error": "warn"}
TONES |= dict.fromkeys(("regressed", "broken", "stolen"), "bad")


@register.filter
def eval_tone(result: str) -> str:
    return TONES.get(result, "")


@register.filter
def stale_reasons(run: Run | None, visit: Visit) -> list[str]:
    # Kept on the visit, so that a list of runs reads the catalogue and the cases once.
    now = vars(visit).setdefault("present", LiveSetup(visit.project))
    return [str(runs.STALE_MESSAGES[part]) for part in runs.stale_inputs(run, now)] if run else []


@register.filter
def of_version(latest: dict[int, Run], version: Version) -> Run | None:
    return latest.get(version.pk)
