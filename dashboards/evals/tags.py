"""Filters for showing an eval on any page."""

from django import template

from dashboards.common.pages import Visit
from skillops.evals import runs, wording
from skillops.evals.catalogues import Present
from skillops.evals.models import Run
from skillops.registry.models import Version

register = template.Library()
register.filter("eval_subject", wording.subject)

TONES = {"passed": "good", "fixed": "good", "running": "accent", "incomplete": "warn", "error": "warn"}
TONES |= dict.fromkeys(("regressed", "broken", "stolen"), "bad")


@register.filter
def eval_tone(result: str) -> str:
    return TONES.get(result, "")


@register.filter
def stale_reasons(run: Run | None, visit: Visit) -> list[str]:
    # Kept on the visit, so that a list of runs reads the catalogue and the cases once.
    now = vars(visit).setdefault("present", Present(visit.project))
    return [str(wording.STALE[part]) for part in runs.staleness(run, now)] if run else []


@register.filter
def of_version(latest: dict[int, Run], version: Version) -> Run | None:
    return latest.get(version.pk)
