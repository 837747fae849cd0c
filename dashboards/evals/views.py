"""The eval pages: the list with the router's settings, and one eval."""

from django.db.models import Count
from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.quality.evals import release_checks, routers, runs
from skillops.quality.evals.models import Outcome, Router
from skillops.registry import skills

RUNS_PER_PAGE = 25
OUTCOMES_PER_PAGE = 50


class EvalPageQuery(serializers.Serializer):
    part = Text("`summary` for the summary alone.")
    kind = Text("The kind of outcome to list.")
    skill = Text("With `version`, the version whose status to show.")
    version = Text()


@page("review")
def eval_list(ctx: PageContext) -> HttpResponse:
    page_runs, next_cursor = ctx.paged(runs.for_project(ctx.project), RUNS_PER_PAGE)
    return ctx.render(
        "evals/list.html",
        runs=page_runs,
        next_cursor=next_cursor,
        any_running=any(not run.is_finished for run in page_runs),
        case_count=ctx.project.cases.count(),
        router=routers.current(ctx.project),
        router_kinds=Router.Kind.choices,
        blocking_choices=Router.Blocking.choices,
    )


@page("review")
def eval_page(ctx: PageContext, run_id: int) -> HttpResponse:
    run, query = runs.get(ctx.project, run_id), ctx.query(EvalPageQuery)
    if query["part"] == "summary":
        return ctx.render("evals/summary.html", run=run)
    counts = dict(run.outcomes.values_list("kind").annotate(Count("id")).order_by())
    kind = query["kind"] if query["kind"] in counts else ""
    matching_outcomes = (run.outcomes.filter(kind=kind) if kind else run.outcomes).select_related("case")
    outcomes, next_cursor = ctx.paged(matching_outcomes, OUTCOMES_PER_PAGE)
    return ctx.render(
        "evals/run.html",
        run=run,
        outcomes=outcomes,
        next_cursor=next_cursor,
        kind_tabs=[(value, label, counts[value]) for value, label in Outcome.Kind.choices if value in counts],
        selected_kind=kind,
        overrides=run.overrides.select_related("by"),
        overridable=routers.current(ctx.project).blocks and release_checks.may_be_overridden(run),
    )


@page("review")
def version_status(ctx: PageContext) -> HttpResponse:
    """The fragment on the rollout and approval pages that shows a version's eval."""
    query = ctx.query(EvalPageQuery)
    version = skills.version(skills.named(ctx.project, query["skill"]), query["version"])
    return ctx.render("evals/version_status.html", eval_status=release_checks.status(version))
