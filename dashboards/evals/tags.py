"""Template filters for evals, which several features' pages show."""

from django import template

from dashboards.common.pages import PageContext
from skillops.quality.evals import runs
from skillops.quality.evals.catalogues import CurrentEvalInputs
from skillops.quality.evals.models import Run
from skillops.registry.models import Version

register = template.Library()
register.filter("describe_eval", runs.describe)

BADGE_CLASSES = {  # by a run's result, or by the kind of one case's outcome
    **dict.fromkeys(("passed", "fixed"), "good"),
    **dict.fromkeys(("incomplete", "error"), "warn"),
    **dict.fromkeys(("regressed", "broken", "stolen"), "bad"),
    "running": "accent",
}


@register.filter
def eval_badge_class(result: str) -> str:
    return BADGE_CLASSES.get(result, "")


@register.filter
def stale_reasons(run: Run | None, ctx: PageContext) -> list[str]:
    # Cached for the request, so that a list of runs reads the catalogue and the cases once.
    eval_inputs = vars(ctx).setdefault("eval_inputs", CurrentEvalInputs(ctx.project))
    return [str(runs.STALE_MESSAGES[name]) for name in runs.stale_inputs(run, eval_inputs)] if run else []


@register.filter
def for_version(runs_by_version_id: dict[int, Run], version: Version) -> Run | None:
    return runs_by_version_id.get(version.pk)
