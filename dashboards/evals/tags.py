"""Filters for showing an eval on any page."""

from django import template

from dashboards.common.pages import PageContext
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
def stale_reasons(run: Run | None, ctx: PageContext) -> list[str]:
    # Kept on the ctx, so that a list of runs reads the catalogue and the cases once.
    now = vars(ctx).setdefault("present", LiveSetup(ctx.project))
    return [str(runs.STALE_MESSAGES[part]) for part in runs.stale_inputs(run, now)] if run else []


@register.filter
def of_version(latest: dict[int, Run], version: Version) -> Run | None:
    return latest.get(version.pk)
