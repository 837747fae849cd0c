"""The project's evals with its router, and one eval."""

from django.db.models import Count
from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.quality.evals import release_checks, routers, runs
from skillops.quality.evals.models import Outcome, Router
from skillops.registry import skills

RUNS = 25
OUTCOMES = 50


@page("review")
def evals(ctx: PageContext) -> HttpResponse:
    shown, next_cursor = ctx.paged(runs.for_project(ctx.project), RUNS)
    return ctx.render(
        "evals/list.html",
        page=shown,
        next_cursor=next_cursor,
        running=any(not run.is_finished for run in shown),
        cases=ctx.project.cases.count(),
        router=routers.current(ctx.project),
        kinds=Router.Kind.choices,
        blockings=Router.Blocking.choices,
    )


@page("review")
def run(ctx: PageContext, run_id: int) -> HttpResponse:
    found, query = runs.get(ctx.project, run_id), ctx.request.GET
    if query.get("part") == "summary":
        return ctx.render("evals/summary.html", run=found)
    counts = dict(found.outcomes.values_list("kind").annotate(Count("id")).order_by())
    outcomes, kind = found.outcomes.select_related("case"), query.get("kind")
    shown, next_cursor = ctx.paged(outcomes.filter(kind=kind) if kind in counts else outcomes, OUTCOMES)
    return ctx.render(
        "evals/run.html",
        run=found,
        page=shown,
        next_cursor=next_cursor,
        kinds=[(value, label, counts[value]) for value, label in Outcome.Kind.choices if value in counts],
        kind=kind if kind in counts else "",
        overrides=found.overrides.select_related("by"),
        overridable=routers.current(ctx.project).blocks and release_checks.may_be_overridden(found),
    )


@page("review")
def evidence(ctx: PageContext) -> HttpResponse:
    """The card on the rollout and approval pages."""
    query = ctx.request.GET
    version = skills.version(skills.named(ctx.project, query.get("skill", "")), query.get("version", ""))
    return ctx.render("evals/version_status.html", evidence=release_checks.status(version))
